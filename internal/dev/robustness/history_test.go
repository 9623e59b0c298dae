package robustness

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// Each guarantee has an error of its own.
var (
	errLostWrite       = errors.New("an acknowledged write was lost")
	errStaleRead       = errors.New("a read returned the past")
	errVoidWriteLanded = errors.New("a write took effect after the promise that it had not")
	errNotLinearizable = errors.New("the history is not linearizable")
	errUndecided       = errors.New("the checker ran out of time")
	errWentBack        = errors.New("a watcher went back")
	errMissedRemoval   = errors.New("a watcher missed a removal")
	errFalseRemoval    = errors.New("a watcher was told of a removal that did not happen")
	errNotSelected     = errors.New("a watcher got a node that it did not ask for")
	errDiverged        = errors.New("a watcher did not converge")
	errDeposedLeader   = errors.New("a deposed leader answered from its old records")
	errFalseTimeout    = errors.New("a live node was reported as timed out")
	errFalseReadiness  = errors.New("a member is ready, but takes no write")
	errTornNode        = errors.New("a bulk call changed part of a node")
	errEnrolledTwice   = errors.New("a machine has a record that it was not told of")
	errNotRemoved      = errors.New("a removed member has not left")
	errWrongWipe       = errors.New("a hook ran without a standing request")
	errFalseDone       = errors.New("a clean-up counts as done, but its hook has not succeeded")
	errUnfinished      = errors.New("a decommission did not finish")
	errKeyKept         = errors.New("a decommissioned machine still has a key")
)

// history is all that was asked and seen in a run.
type history struct {
	start time.Time

	mu     sync.Mutex
	byName map[string]*nodeHistory
}

// nodeHistory is one partition of a history: names are independent of one another.
type nodeHistory struct {
	operations []operation
	// watched has the records that watchers got.
	watched map[record]struct{}
}

func newHistory() *history { return &history{start: time.Now(), byName: map[string]*nodeHistory{}} }

func (h *history) now() time.Duration { return time.Since(h.start) }

func (h *history) edit(name string, f func(*nodeHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byName[name] == nil {
		h.byName[name] = &nodeHistory{watched: map[record]struct{}{}}
	}
	f(h.byName[name])
}

func (h *history) add(name string, o operation) {
	h.edit(name, func(n *nodeHistory) { n.operations = append(n.operations, o) })
}

func (h *history) addWatched(name string, r record) {
	if r.life != "" { // members and agents are not in the model
		h.edit(name, func(n *nodeHistory) { n.watched[r] = struct{}{} })
	}
}

// of returns a copy of one name's history, in the order of the calls.
func (h *history) of(name string) (copied nodeHistory) {
	h.edit(name, func(n *nodeHistory) { copied = nodeHistory{slices.Clone(n.operations), maps.Clone(n.watched)} })
	slices.SortFunc(copied.operations, func(a, b operation) int { return cmp.Compare(a.called, b.called) })
	return copied
}

// check judges a history in which every call has returned.
func (n nodeHistory) check(limit time.Duration) error {
	records, forked := n.records()
	shorter := n.withoutImpliedAbsences()
	switch porcupine.CheckOperationsTimeout(model(records, shorter.twins(records)), shorter.forPorcupine(), limit) {
	case porcupine.Unknown:
		return fmt.Errorf("%w after %v, with %d operations", errUndecided, limit, len(n.operations))
	case porcupine.Illegal:
		return cmp.Or(n.findVoidWrite(records), forked, n.findStepBack(), errNotLinearizable)
	default:
		// Watchers see records that no reply had.
		return cmp.Or(n.findVoidWrite(records), forked)
	}
}

// records returns every record that anyone saw. Two with one version mean that the first was undone.
func (n nodeHistory) records() (records map[moment]record, forked error) {
	records = map[moment]record{}
	note := func(r record) {
		if other, seen := records[r.moment]; seen && other != r && forked == nil {
			forked = fmt.Errorf("%w: both %v and %v were seen", errLostWrite, other, r)
		}
		records[r.moment] = r
	}
	for _, o := range n.operations {
		note(o.record)
	}
	for r := range n.watched {
		note(r)
	}
	return records, forked
}

// byValue returns, for each unique value that was seen, a record that has it.
func byValue(records map[moment]record) map[string]record {
	stored := map[string]record{}
	for _, r := range records {
		stored[r.value], stored[r.life] = r, r
	}
	return stored
}

func (n nodeHistory) findVoidWrite(records map[moment]record) error {
	stored := byValue(records)
	for _, o := range n.operations {
		if r, landed := stored[o.value]; landed && o.value != "" && (o.outcome == void || o.outcome == answered && o.record == record{}) {
			return fmt.Errorf("%w: %v, and yet %v was seen", errVoidWriteLanded, o, r)
		}
	}
	return nil
}

// findStepBack explains an illegal history in which a call saw an older version than one that had returned before.
// If the newer version shows again afterwards, it was only the read that was wrong.
func (n nodeHistory) findStepBack() error {
	for i, late := range n.operations {
		for _, early := range n.operations[:i] {
			if early.returned >= late.called || early.record.life != late.record.life || early.record.version <= late.record.version {
				continue
			}
			kind := errLostWrite
			if slices.ContainsFunc(n.operations[i:], func(o operation) bool {
				return o.record.life == early.record.life && o.record.version >= early.record.version
			}) {
				kind = errStaleRead
			}
			return fmt.Errorf("%w: %v; and then %v", kind, early, late)
		}
	}
	return nil
}

// sawAbsence reports whether a call was answered just as it would be whenever there is no node, and never otherwise.
func (o operation) sawAbsence() bool {
	_, ifAbsent := record{}.apply(o.request)
	return o.outcome == answered && o.refusal != fault.None && o.reply == ifAbsent
}

// withoutImpliedAbsences drops each call that saw no node while a shorter one did, since it fits wherever that one does.
func (n nodeHistory) withoutImpliedAbsences() nodeHistory {
	var kept []operation
	firstReturn := time.Duration(math.MaxInt64)
	for _, o := range slices.Backward(n.operations) {
		if o.sawAbsence() {
			if o.returned >= firstReturn {
				continue
			}
			firstReturn = o.returned
		}
		kept = append(kept, o)
	}
	slices.Reverse(kept)
	return nodeHistory{kept, n.watched}
}

// endOfTime is an operation that follows every answer. Unknown writes that never happened are placed after it.
type endOfTime struct{}

func (n nodeHistory) forPorcupine() []porcupine.Operation {
	list := []porcupine.Operation{{Input: endOfTime{}, Call: math.MaxInt64 - 2, Return: math.MaxInt64 - 1}}
	for _, o := range n.operations {
		switch o.outcome {
		case answered:
			list = append(list, porcupine.Operation{Input: o, Call: int64(o.called), Return: int64(o.returned)})
		case unknown:
			list = append(list, porcupine.Operation{Input: o, Call: int64(o.called), Return: math.MaxInt64})
		case void:
		}
	}
	return list
}

// twin is an unknown write's place among those that nobody could tell apart: with one verb, no condition, and no
// value that was ever seen. The calls that saw no node are a family too, if none of them lies within another.
type twin struct {
	family int
	rank   int32
}

// maxFamilies is more than the number of verbs.
const maxFamilies = 16

func (n nodeHistory) twins(records map[moment]record) map[operation]twin {
	stored, twins, next := byValue(records), map[operation]twin{}, map[verb]twin{}
	for _, o := range n.operations {
		family := o.verb
		if _, seen := stored[o.value]; o.sawAbsence() {
			family = "saw absence"
		} else if o.outcome != unknown || o.expect != 0 || o.value != "" && seen {
			continue
		}
		t, ok := next[family]
		if !ok {
			t.family = len(next)
		}
		twins[o], next[family] = t, twin{t.family, t.rank + 1}
	}
	return twins
}

// model would have to try every subset of the unknown writes at every step, but for three rules that exclude no legal
// history. A write that changes nothing might as well come after the end of time. Twins might as well happen in the
// order of their calls. And a version is never used twice, so a write cannot have made a record other than the one
// that was seen with that version.
func model(records map[moment]record, twins map[operation]twin) porcupine.Model {
	type state struct {
		record
		// used counts the twins of each family that have happened.
		used  [maxFamilies]int32
		ended bool
	}
	seed := maphash.MakeSeed()
	return porcupine.Model{
		Init: func() any { return state{} },
		Hash: func(s any) uint64 { return maphash.Comparable(seed, s.(state)) },
		Step: func(before, input, _ any) (bool, any) {
			s := before.(state)
			o, isCall := input.(operation)
			if !isCall || s.ended {
				return true, state{ended: true}
			}
			next, want := s.apply(o.request)
			if t, ok := twins[o]; ok {
				if s.used[t.family] != t.rank {
					return false, s
				}
				s.used[t.family]++
			}
			if o.outcome == answered {
				return o.reply == want, state{record: next, used: s.used}
			}
			seen, wasSeen := records[next.moment]
			return next != s.record && (!wasSeen || seen == next), state{record: next, used: s.used}
		},
	}
}
