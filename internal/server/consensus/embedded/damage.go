package embedded

import (
	"cmp"
	"fmt"
)

// DamageError says that a member's files are damaged or out of date, so that it must not take part in its cluster.
type DamageError struct {
	// Dir is the folder, and Name the member.
	Dir, Name string
	cause     string
	// salvageable says that the database can be read, and alone that no other member has a vote.
	salvageable, alone bool
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the data in %s is damaged or out of date: %s. %s", e.Dir, e.cause, e.wayOut())
}

func (e *DamageError) wayOut() string {
	const restore = "restore a backup into an empty folder with curatord restore"
	if e.alone && e.salvageable {
		return "This is the only member. Run curatord recover to go on with what is left, or " + restore
	}
	lastResort := restore
	if e.salvageable {
		lastResort = "run curatord recover here, or " + restore
	}
	return fmt.Sprintf("If other members have a quorum, run 'curatorctl node role remove consensus-member %[1]s' and "+
		"'curatorctl node delete %[1]s --yes', empty the data folder, and join with a new ticket. "+
		"If they cannot get one, run curatord recover on one of them. If there is no other member, %[2]s",
		cmp.Or(e.Name, "NAME"), lastResort)
}

// forgotten is the error of a member whose log ends before an entry that it is known to have held.
func (cfg Config) forgotten(end, held uint64) *DamageError {
	return &DamageError{Dir: cfg.Dir, Name: cfg.Name, salvageable: true, cause: fmt.Sprintf(
		"etcd's log ends at entry %d, but this member had acknowledged entry %d, "+
			"so the end of the log was lost or the folder was reverted to an older copy", end, held)}
}

// explainPanic turns the message of one of etcd's panics into an error.
func (cfg Config) explainPanic(message string, acks *ledger) error {
	// Raft's leader knows exactly what a follower has acknowledged to it, and the ledger is up to a second behind.
	var held, end uint64
	if _, err := fmt.Sscanf(message, "tocommit(%d) is out of range [lastIndex(%d)]", &held, &end); err == nil {
		acks.recordOwn(held) // or the next start would succeed, once another member leads
		acks.save()
		return cfg.forgotten(end, held)
	}
	unknown := DamageError{Name: cfg.Name}
	return fmt.Errorf("etcd cannot go on: %s. If that comes again while the disk has room and can be written, the data in %s is damaged. %s",
		message, cfg.Dir, unknown.wayOut())
}
