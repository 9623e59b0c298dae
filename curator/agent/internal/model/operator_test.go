package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// operator is what people have said, in the order of real time. No restore takes it back.
type operator struct {
	// cancelled has the requests that were called off, and that nobody has confirmed after a restore.
	cancelled map[int]bool
	// confirmedAt is when an operator last vouched for a machine that had seen the cluster go back in time.
	confirmedAt int
}

var oncall = admission.Caller{Kind: admission.User, Name: "oncall", Role: storagev1.UserRole_USER_ROLE_OPERATOR}

func (w *world) operate(event string, rule func(*node.Node) error) bool {
	before := w.record.node
	if w.write(admission.Request{Caller: oncall}, rule) != nil || w.record.node == before {
		return false
	}
	w.note(event)
	return true
}

func (w *world) admitNewKey(m *machine, rule func(*node.Node, node.Enrolment) error) {
	w.powerOff(m)
	m.disk = disk{}
	m.disk.state.Key, m.disk.state.NodeID = fmt.Sprint("key-", w.now()), w.record.node.Id
	enrolment := node.Enrolment{
		Key: fingerprint(m.disk.state.Key), Hardware: w.parse(m.hardware),
		Ticket: &storagev1.Ticket{AutoApprove: true, Roles: []node.Role{node.KubernetesWorker}},
	}
	request := admission.Request{Caller: admission.Caller{Kind: admission.Enrolling}, Action: admission.Enrol}
	if err := w.write(request, func(n *node.Node) error { return rule(n, enrolment) }); err != nil {
		w.violation("a machine cannot enrol: " + err.Error())
	}
	w.record.meant, w.record.flaggedBy, w.record.held.cloned = m, nil, false
	w.boot(m)
}

func (w *world) enrol(m *machine) {
	w.cancelled = map[int]bool{}
	w.start(record{node: node.New(fmt.Sprint("web-", len(w.site.log)), time.Now())})
	w.admitNewKey(m, func(n *node.Node, e node.Enrolment) error {
		_, err := n.Register(e)
		return err
	})
	w.watch(m)
	w.reconcile(m)
}

func (w *world) replace() {
	if w.operate("the node is replaced", func(n *node.Node) error { return n.Replace("ticket") }) {
		m := pick(w, w.machines)
		w.note("a machine takes over", m)
		w.admitNewKey(m, func(n *node.Node, e node.Enrolment) error { return n.TakeOver("ticket", e.Key, e.Hardware) })
	}
}

func (w *world) request() {
	w.decommission("a decommission is requested", (*node.Node).RequestDecommission)
}
func (w *world) force() { w.decommission("a decommission is forced", (*node.Node).ForceDecommission) }

func (w *world) decommission(event string, rule func(*node.Node, string, time.Time) error) {
	asked := w.operate(event, func(n *node.Node) error {
		err := rule(n, "", time.Now())
		w.site.policy.Enqueue(n)
		return err
	})
	if asked && w.record.request == 0 {
		w.record.request, w.record.wipeRack = w.now(), rackOf(w.record.node)
	}
}

// stoppable reports whether a cancel and a hold must work.
func (r record) stoppable() bool {
	cleanup := r.node.Decommission.GetCleanup()
	return r.request != 0 && !r.approved && cleanup != node.CleanupDone && cleanup != node.CleanupNoHook
}

func (w *world) cancel() {
	event, stoppable := "a decommission is cancelled", w.record.stoppable()
	if w.record.node.Decommission.GetForced() {
		event = "a forced decommission is cancelled"
	}
	if w.operate(event, (*node.Node).CancelDecommission) != stoppable {
		w.violation("a cancel must work until an agent is cleared to begin, and no longer")
	}
	if !stoppable {
		return
	}
	if !w.record.node.HasRole(node.KubernetesWorker) {
		w.violation("a cancel did not bring back the roles")
	}
	w.record.calledOff = append(slices.Clip(w.record.calledOff), w.record.request)
	w.cancelled[w.record.request], w.record.request = true, 0
}

func (w *world) hold() {
	if w.operate("a hold is placed", func(n *node.Node) error { return n.Hold("storage", "", "", "") }) {
		w.record.held.operator = true
	}
	if w.record.stoppable() && !w.record.held.operator {
		w.violation("a hold was refused before any agent was cleared to begin")
	}
}

// release lifts one of the holds that the node shows. For one of the cluster's, the operator thereby vouches for the
// record as it is.
func (w *world) release() {
	if len(w.record.node.Holds) == 0 {
		return
	}
	name := pick(w, w.record.node.Holds).Key
	released := w.operate("released: "+name, func(n *node.Node) error { return n.Release(name, "", "") })
	switch held := &w.record.held; name {
	case nodeview.BudgetHold:
		if released {
			w.violation("an operator has released the hold budget")
		}
	case nodeview.ClonedHold:
		held.cloned = false
	case nodeview.RestoredHold:
		held.restored = false
		delete(w.cancelled, w.record.request)
	case nodeview.RolledBackHold:
		w.confirmedAt = w.now()
	default:
		held.operator = false
	}
}

func (w *world) label() {
	w.operate("a label changes", func(n *node.Node) error {
		_, err := n.Relabel(labels.Patch{Upsert: []labels.Label{{Key: "step", Value: fmt.Sprint(w.now())}}})
		return err
	})
}

func (w *world) requestRotation() {
	w.operate("a new key is requested", (*node.Node).RequestRotation)
}

func (w *world) acceptHardware() {
	accept := func(n *node.Node) error {
		n.AcceptHardware()
		return nil
	}
	if w.operate("hardware is accepted", accept) {
		w.record.meant, w.record.flaggedBy, w.record.acceptedAt = w.record.flaggedBy, nil, w.now()
	}
}
