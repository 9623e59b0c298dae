package robustness

import (
	"fmt"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The model is written from the API's comments. It shares no code with the server's rules, so it cannot share a bug.

const (
	standby         = curatorv1.NodeState_NODE_STATE_STANDBY
	up              = curatorv1.NodeState_NODE_STATE_UP
	requested       = curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
	decommissioning = curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	decommissioned  = curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
)

// The labels that clients write. Selectors follow groupKey.
const lifeKey, valueKey, groupKey = "life", "value", "group"

// purposeKey is on the nodes that come and go outside the model, and says what they are for.
const purposeKey = "purpose"

// record is what is stored under one name. The zero value says that there is no such node.
type record struct {
	moment
	state        curatorv1.NodeState
	value, group string
	held         bool
}

// moment names one record among all that ever were.
type moment struct {
	// life is a label from the node's registration. It tells apart the nodes that have had one name, as an id
	// does, but is known even if the reply was lost.
	life    string
	version uint64
}

func recordOf(n *curatorv1.Node) record {
	labels := nodeview.Labels(n)
	return record{moment{labels[lifeKey], n.GetVersion()}, n.GetState(), labels[valueKey], labels[groupKey], len(n.GetHolds()) > 0}
}

func (r record) String() string {
	if r.version == 0 {
		return "absent"
	}
	return fmt.Sprintf("{life %s v%d %s value=%s group=%s held=%t}", r.life, r.version, nodeview.StateName(r.state), r.value, r.group, r.held)
}

type verb string

const (
	read         verb = "read"
	label        verb = "label"
	hold         verb = "hold"
	release      verb = "release"
	decommission verb = "decommission"
	cancel       verb = "cancel"
	remove       verb = "delete"
	// A node makes these calls itself.
	register verb = "register"
	commit   verb = "commit"
	begin    verb = "begin"
	finish   verb = "finish"
)

type request struct {
	verb verb
	// value is unique in a run. A label write stores it with group, and a registration stores it as the life.
	value, group string
	// expect makes an operator's write conditional, unless it is 0.
	expect uint64
}

// reply has the node, or else why the call was refused.
type reply struct {
	record  record
	refusal fault.Reason
}

// apply is the sequential specification.
func (r record) apply(req request) (record, reply) {
	next, refusal := r.decide(req)
	if refusal != fault.None {
		return r, reply{refusal: refusal}
	}
	if next != r && next != (record{}) {
		next.version++
	}
	return next, reply{record: next}
}

func (r record) decide(req request) (record, fault.Reason) {
	switch absent := r.version == 0; {
	case absent && req.verb == register:
		return record{moment: moment{life: req.value}, state: standby}, fault.None
	case absent && (req.verb == commit || req.verb == begin || req.verb == finish):
		return r, fault.UnknownIdentity
	case absent:
		return r, fault.NotFound
	case req.expect != 0 && req.expect != r.version:
		return r, fault.StaleVersion
	}
	allowed := true
	move := func(from, to curatorv1.NodeState) {
		if r.state == from {
			r.state = to
		}
		allowed = r.state == to
	}
	switch req.verb {
	case read, register:
	case label:
		r.value, r.group = req.value, req.group
	case hold:
		r.held, allowed = true, r.state != decommissioning && r.state != decommissioned
	case release:
		r.held = false
	case remove:
		r = record{}
	case commit:
		move(standby, up)
		allowed = r.state != decommissioned
	case decommission:
		move(up, requested)
		allowed = r.state != standby
	case cancel:
		move(requested, up)
	case begin:
		if r.state == requested && r.held {
			return r, fault.Held
		}
		move(requested, decommissioning)
	case finish:
		move(decommissioning, decommissioned)
	}
	if !allowed {
		return r, fault.WrongState
	}
	return r, fault.None
}

// outcome is what a caller knows of a call.
type outcome string

const (
	answered outcome = "answered"
	// An unknown write may take effect at any time after its call, or never.
	unknown outcome = "unknown"
	// A void call changed nothing: the cluster said so, it was never sent, or it was a read.
	void outcome = "void"
)

// operation is one call on one name.
type operation struct {
	request
	reply
	outcome outcome
	// via says who called, and through which member.
	via string
	// Both count from the start of the run, on the monotonic clock.
	called, returned time.Duration
}

func (o operation) String() string {
	result := string(o.outcome)
	if o.refusal != fault.None {
		result += " " + o.refusal.String()
	} else if o.outcome == answered {
		result = o.record.String()
	}
	return fmt.Sprintf("%.4f to %.4f s, %s: %s(value=%s group=%s expect=%d) -> %s",
		o.called.Seconds(), o.returned.Seconds(), o.via, o.verb, o.value, o.group, o.expect, result)
}
