package embedded

import (
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"sync"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

// marks has, for each member, the index of a committed entry that is known to have been on that member's disk. Raft
// never drops such an entry, so a member whose log ends before its mark has lost data. A mark that is too low, or
// missing, is always safe.
type marks map[types.ID]uint64

// ledger keeps the marks of all members, because a folder that is reverted as a whole agrees with itself, and only the
// others can tell. Raft's leader knows as much, but forgets it with its term.
type ledger struct {
	path string
	log  *slog.Logger
	// lost is closed when another member shows a mark that this one's log does not reach.
	lost chan struct{}

	mu    sync.Mutex
	self  types.ID
	marks marks
	// end is an index that this member's log is known to reach.
	end uint64

	saving sync.Mutex
	saved  marks
}

// openLedger starts afresh if the file is missing or damaged. The other members then fill it in again.
func openLedger(path string, log *slog.Logger) *ledger {
	l := &ledger{path: path, log: log, lost: make(chan struct{})}
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &l.saved) != nil { //nolint:gosec // the operator's own folder
		l.saved = nil
	}
	l.marks = marks{}
	maps.Copy(l.marks, l.saved)
	return l
}

// begin says whose ledger this is, and where that member's log ends.
func (l *ledger) begin(self types.ID, end uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.self, l.end = self, end
	if _, listed := l.marks[self]; !listed {
		l.marks[self] = 0 // which tells the others that this member exists
	}
}

func (l *ledger) all() marks {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.marks)
}

func (l *ledger) of(id types.ID) uint64 { return l.all()[id] }

func (l *ledger) knowsOthersThan(id types.ID) bool {
	others := l.all()
	delete(others, id)
	return len(others) > 0
}

// recordOwn raises this member's mark.
func (l *ledger) recordOwn(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.marks[l.self] = max(l.marks[l.self], index)
	if !isClosed(l.lost) {
		l.end = max(l.end, index)
	}
}

// merge takes in what another member knows.
func (l *ledger) merge(theirs marks) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, index := range theirs {
		l.marks[id] = max(l.marks[id], index)
	}
	if l.marks[l.self] > l.end && !isClosed(l.lost) {
		close(l.lost)
	}
}

// shortfall returns where this member's log ends and where it should, once lost is closed.
func (l *ledger) shortfall() (end, held uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end, l.marks[l.self]
}

// forget drops the marks of members that have been removed.
func (l *ledger) forget(removed func(id uint64) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.marks, func(id types.ID, _ uint64) bool { return removed(uint64(id)) })
}

// save writes the file if it is out of date. A failure only leaves lower marks there.
func (l *ledger) save() {
	l.saving.Lock()
	defer l.saving.Unlock()
	current := l.all()
	if maps.Equal(current, l.saved) {
		return
	}
	text, err := json.Marshal(current)
	if err == nil {
		err = atomicfile.Write(l.path, text, atomicfile.SoleWriter)
	}
	if err != nil {
		l.log.Debug("cannot save what the members have acknowledged", "error", err)
		return
	}
	l.saved = current
}
