// Package replay applies to a backup what saved events say was decided after it, as far as that took access away or
// ended a risk.
//
// The events are not signed, so nothing is taken from them that could do harm in the other direction: no key, no
// record, no wider right, no request for a clean-up and no word that one has run. The order of the lines and their
// repeats do not matter. Memory grows with the backup and with the gaps, and not with the events.
package replay

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Replay gathers what became of the records of one backup.
type Replay struct {
	backup *store.Snapshot
	// The backup has the changes before the page nextPage of its own epoch, and those up to lastChange of any other.
	nextPage   uint64
	lastChange time.Time

	nodes map[string]*nodeFate
	users map[string]*userFate
	// tickets are as the events leave them. Nil is one that was revoked.
	tickets    map[string]*storagev1.Ticket
	recipients []string
	rotation   rotationFate

	epochs map[uint64]coverage
	// later counts those of the events that are changes from after the backup.
	events, later int
	result        Result
}

// Result says what a replay did, in lines for people.
type Result struct {
	Applied, Warnings []string
	// End is the time of the last event. Nothing is known of what came later.
	End time.Time
}

// nodeFate has the time at which each thing last happened to a node after the backup, or zero.
type nodeFate struct {
	deleted, keyRevoked, cancelled, cleaned time.Time
	// replaced is a revocation that left the node without a machine, unlike a rotation.
	replaced time.Time
	// begun is only reported.
	begun     time.Time
	decisions decisions
}

// New returns a replay that has read nothing yet.
func New(backup *store.Snapshot) *Replay {
	r := &Replay{
		backup: backup, nodes: map[string]*nodeFate{}, users: map[string]*userFate{}, tickets: map[string]*storagev1.Ticket{},
		recipients: slices.Clone(backup.Cluster.Config.GetBackupRecipients()), rotation: newRotationFate(backup.Cluster),
	}
	if r.nextPage, r.lastChange = backup.HistoryEnd(); r.lastChange.IsZero() {
		r.lastChange = records.LastBackup(backup)
	}
	// The backup is the run that the events must join.
	start := position{page: r.nextPage}
	r.epochs = map[uint64]coverage{backup.Cluster.Epoch: {{next: start, to: max(r.lastChange.Unix(), records.LastBackup(backup).Unix())}}}
	for _, n := range backup.Nodes {
		r.nodes[n.Id] = &nodeFate{decisions: decisions{}}
	}
	for _, u := range records.Users.All(backup) {
		r.users[u.Name] = &userFate{rights: rightsOf(u)}
	}
	for _, t := range records.Tickets.All(backup) {
		r.tickets[t.Id] = t
	}
	return r
}

func (r *Replay) warnf(format string, args ...any) {
	r.result.Warnings = append(r.result.Warnings, fmt.Sprintf(format, args...))
}

// isLater reports whether a change was made after the backup. Positions in different epochs have no order, and a restored
// cluster shows its older history under the new epoch, so there the clocks decide.
func (r *Replay) isLater(e *event) bool {
	if e.epoch == r.backup.Cluster.Epoch {
		return e.Position.Page >= r.nextPage
	}
	return e.time.After(r.lastChange)
}

func (r *Replay) add(e *event) {
	note(&r.result.End, e)
	if e.Position.Log != changeLog || !r.isLater(e) {
		return
	}
	r.later++
	r.epochs[e.epoch] = r.epochs[e.epoch].with(e)
	r.rotation.add(e)
	if fate := r.nodes[e.NodeID]; fate != nil {
		fate.add(e)
	}
	for _, change := range e.Users {
		if fate := r.users[change.Name]; fate != nil {
			fate.add(change)
		}
	}
	for _, change := range e.Tickets {
		if t := r.tickets[change.ID]; t != nil && change.Action == "deleted" {
			r.tickets[change.ID] = nil
		} else if t != nil && change.Uses > t.Uses {
			t.Uses = change.Uses
		}
	}
	r.recipients = slices.DeleteFunc(r.recipients, func(key string) bool { return slices.Contains(e.RemovedBackupRecipients, key) })
}

func (f *nodeFate) add(e *event) {
	// A key never comes back, so the backup's is gone whichever one this was. An older leader notes only the change.
	if e.RevokedKey != "" || slices.ContainsFunc(e.Changes, func(c nodeview.Change) bool { return c.Kind == "key" && c.Key == "" && c.OldValue != "" }) {
		note(&f.keyRevoked, e)
		if slices.ContainsFunc(e.Tickets, func(t nodeview.TicketChange) bool { return t.Action == "created" }) {
			note(&f.replaced, e)
		}
	}
	from, to := stateCalled(e.PreviousState), stateCalled(e.State)
	switch cleanup := storagev1.Cleanup(storagev1.Cleanup_value["CLEANUP_"+e.Cleanup]); {
	case e.PreviousState != "" && e.State == "":
		note(&f.deleted, e)
	case cleanup == node.CleanupDone || cleanup == node.CleanupNoHook || cleanup == node.CleanupAttested:
		note(&f.cleaned, e)
	case cleanup == node.CleanupUnconfirmed:
		f.decisions.add(forced, e)
	case to == node.Up && (from == node.Requested || from == node.Decommissioned):
		note(&f.cancelled, e)
		f.decisions.add(cancelled, e)
	case to == node.Requested:
		f.decisions.add(requested, e)
	case to == node.Decommissioning:
		note(&f.begun, e)
	}
}

func stateCalled(name string) node.State { return node.State(storagev1.State_value["STATE_"+name]) }

func note(last *time.Time, e *event) {
	if e.time.After(*last) {
		*last = e.time
	}
}
