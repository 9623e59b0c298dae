package model

import (
	"crypto/sha256"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Agents send a heartbeat at each tick, which is a second.
const timeoutTicks = 3

var settings = &store.Cluster{Cluster: &storagev1.Cluster{Config: &storagev1.Cluster_Config{HeartbeatTimeout: int64(timeoutTicks * time.Second)}}}

// record is the node, with what is true of this version of it. A backup takes both back in time.
type record struct {
	node *node.Node
	// meant is the machine that enrolled, took over or was accepted last, and flaggedBy the last that was flagged.
	meant, flaggedBy *machine
	// acceptedAt is when an operator last accepted hardware.
	acceptedAt int
	// request numbers the decommission that stands, or is 0.
	request int
	// calledOff has the requests that were cancelled on the way to this version.
	calledOff []int
	// restoredAt is when the last restore on the way to this version was.
	restoredAt int
	// approved says that an agent has been cleared to begin it.
	approved bool
	// wipeRack and maintenanceRack are the node's rack at the latest request of each kind.
	wipeRack, maintenanceRack string
	// overridden has the requests that an admin has let pass the budgets, by their time.
	overridden []time.Time
	// held has the holds that are owed, by an operator's wish or for a doubt, until an operator releases them.
	held struct{ operator, cloned, restored bool }
}

type cluster struct {
	record  record
	tracker *health.Tracker
	backups []record
	ticks   int
	// wasDown and wasUnwell are as of the last census, which is all that the scheduler can know.
	wasDown, wasUnwell bool
	// wentBack says that the record has gone back in time.
	wentBack bool
}

func fingerprint(key string) identity.Fingerprint { return sha256.Sum256([]byte(key)) }

// write does what the store does with a change to a node.
func (w *world) write(request admission.Request, rule func(*node.Node) error) error {
	before := w.record.node
	if request.Caller.Kind == admission.Node && request.Caller.Key != before.Fingerprint() {
		return fault.New(fault.UnknownIdentity, "this key is not on record")
	}
	after := before.Clone()
	if err := rule(after); err != nil {
		return err
	}
	request.Heartbeats = w.tracker
	if err := w.site.admit(request, before, after); err != nil {
		return err
	}
	if !after.Equal(before) {
		w.checkBudgets(before, after)
		after.NextVersion()
		w.record.node = after
		w.tracker.Update(store.Update{Cluster: settings, Nodes: []store.NodeChange{{Old: &store.Entry{Node: before}, New: &store.Entry{Node: after}}}})
	}
	return nil
}

// start is that of a member that loads a record, and is elected.
func (c *cluster) start(r record) {
	c.record, c.tracker = r, health.NewDetached()
	c.tracker.Update(store.Update{Cluster: settings, Nodes: []store.NodeChange{{New: &store.Entry{Node: r.node}}}})
	c.tracker.Reset(0)
}

func (w *world) tick() { w.site.tick() }

// listen is the node's part of a tick.
func (w *world) listen() {
	w.ticks++
	for _, m := range w.machines {
		w.heartbeat(m)
	}
	for _, cloned := range w.tracker.Sweep() {
		_ = w.write(store.TheCluster.Request, func(n *node.Node) error { // the cluster is refused nothing
			n.FlagClone(cloned, time.Now())
			return nil
		})
		if w.record.node.Cloned {
			w.note("a clone is flagged")
			w.record.held.cloned = true
		}
	}
}

func (w *world) changeLeader() {
	w.note("the leader changes")
	w.site.plan = nil
	for _, each := range w.site.worlds {
		each.tracker.Reset(0)
	}
}

func (w *world) backUp() {
	w.note("a backup is taken")
	w.backups = append(w.backups, w.record)
}

func (w *world) restore() {
	if len(w.backups) == 0 {
		return
	}
	w.note("a backup is restored")
	time.Sleep(time.Millisecond)
	r := pick(w, w.backups)
	r.node = r.node.Clone()
	r.held.restored = r.node.AwaitsCleanup()
	r.restoredAt = w.now()
	r.node.Restore(time.Now())
	w.goBackTo(r)
}

func (w *world) goBackTo(r record) {
	w.wentBack, w.site.plan = true, nil
	w.start(r)
}

// revertFolder goes back in time without the cluster's knowledge.
func (w *world) revertFolder() {
	if len(w.backups) == 0 {
		return
	}
	w.note("the member's folder is reverted")
	w.goBackTo(pick(w, w.backups))
}
