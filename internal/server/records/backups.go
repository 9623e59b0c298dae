package records

import (
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const lastBackupName = "last"

// backups has one record. It is only for an alert, so it needs no feature level.
var backups = store.Define(store.Table[*storagev1.LastBackup]{
	Kind:    "backup",
	Name:    func(*storagev1.LastBackup) string { return lastBackupName },
	Level:   node.FirstLevel,
	Routine: true,
})

// LastBackup returns when the newest backup that was stored whole was taken, or the Unix epoch if there is none.
func LastBackup(from store.Reader) time.Time {
	return time.Unix(0, backups.Get(from, lastBackupName).GetTakeTime())
}

// ConfirmBackup notes that the backup of that time was stored whole. A time in the future would silence the alert, so
// none is taken, and one that a wrong clock has left gives way.
func ConfirmBackup(tx *store.Tx, taken time.Time) error {
	if taken.After(tx.Now()) {
		taken = tx.Now()
	}
	if last := LastBackup(tx); !taken.After(last) && !last.After(tx.Now()) {
		return nil
	}
	return backups.Put(tx, &storagev1.LastBackup{TakeTime: taken.UnixNano()})
}

// StampBackup makes a dump its own last backup, which it is for any cluster that is restored from it.
func StampBackup(dump []*store.Record, taken time.Time) []*store.Record {
	return backups.InDump(dump, &storagev1.LastBackup{TakeTime: taken.UnixNano()})
}
