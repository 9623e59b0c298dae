package admission

import (
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// UserActions is a set of the actions that a scope can allow.
type UserActions uint64

// Each of these is a set of one.
const (
	MayLabel        UserActions = 1 << curatorv1.UserAction_USER_ACTION_LABEL
	MayAnnotate     UserActions = 1 << curatorv1.UserAction_USER_ACTION_ANNOTATE
	MayCapacity     UserActions = 1 << curatorv1.UserAction_USER_ACTION_CAPACITY
	MayRole         UserActions = 1 << curatorv1.UserAction_USER_ACTION_ROLE
	MayHold         UserActions = 1 << curatorv1.UserAction_USER_ACTION_HOLD
	MayMaintain     UserActions = 1 << curatorv1.UserAction_USER_ACTION_MAINTAIN
	MayApprove      UserActions = 1 << curatorv1.UserAction_USER_ACTION_APPROVE
	MayTicket       UserActions = 1 << curatorv1.UserAction_USER_ACTION_TICKET
	MayImport       UserActions = 1 << curatorv1.UserAction_USER_ACTION_IMPORT
	MayReplace      UserActions = 1 << curatorv1.UserAction_USER_ACTION_REPLACE
	MayDelete       UserActions = 1 << curatorv1.UserAction_USER_ACTION_DELETE
	MayDecommission UserActions = 1 << curatorv1.UserAction_USER_ACTION_DECOMMISSION
	MayBackup       UserActions = 1 << curatorv1.UserAction_USER_ACTION_BACKUP

	operatorActions = MayLabel | MayAnnotate | MayCapacity | MayRole | MayHold | MayMaintain | MayApprove | MayTicket |
		MayImport | MayReplace | MayDelete | MayDecommission
)

// SetOf returns the set that has only a.
func SetOf(a curatorv1.UserAction) UserActions { return 1 << uint32(a) }

func (s UserActions) String() string {
	held := slices.DeleteFunc(nodeview.Actions(), func(a curatorv1.UserAction) bool { return s&SetOf(a) == 0 })
	return strings.Join(nodeview.ActionNames(held), " and ")
}

// Scope is a user's scope, parsed. It never changes.
type Scope struct {
	selector labels.Selector
	allow    UserActions
	ownHolds []string
	text     string
}

// loadScope returns nil for none. A scope that cannot be read allows nothing.
func loadScope(stored *storagev1.Scope) *Scope {
	if stored == nil {
		return nil
	}
	shown := node.ScopeProto(stored)
	s := &Scope{ownHolds: stored.OwnHolds, text: nodeview.ScopeFlags(shown)}
	var err error
	if s.selector, err = labels.ParseSelector(stored.Selector); err != nil {
		return s
	}
	if len(shown.Allow) == 0 {
		s.allow = operatorActions
	}
	for _, a := range shown.Allow {
		s.allow |= SetOf(a)
	}
	return s
}

// Restricted reports whether a scope keeps the caller from some of what their role may do.
func (c Caller) Restricted() bool {
	return c.Scope != nil && c.Role != storagev1.UserRole_USER_ROLE_VIEWER
}

// Allows reports whether the caller is a user whose role and scope allow all of the actions.
func (c Caller) Allows(actions UserActions) bool { return actions&^c.allowed() == 0 }

func (c Caller) allowed() UserActions {
	switch viewer, operator := c.Role == storagev1.UserRole_USER_ROLE_VIEWER, c.Role == storagev1.UserRole_USER_ROLE_OPERATOR; {
	case c.Kind != User:
	case c.isAdmin():
		return operatorActions | MayBackup
	case operator && c.Scope == nil:
		return operatorActions
	case operator:
		return c.Scope.allow & operatorActions
	case viewer && c.Scope != nil:
		return c.Scope.allow & MayBackup
	}
	return 0
}

// CheckActions says whether a user may make a call that needs these actions. No scope allows one that has none.
func (c Caller) CheckActions(needs UserActions) error {
	switch missing := needs &^ c.allowed(); {
	case needs == 0 && c.Restricted():
		return fault.New(fault.Denied, "no action covers this call, so it needs a user without a scope, and %s has %s", c.Name, c.describeRights())
	case missing != 0:
		return c.refuse(missing, "", "ask an admin")
	}
	return nil
}

// CheckNode says whether a node is one that the user's scope lets the actions touch.
func (c Caller) CheckNode(actions UserActions, n *node.Node) error {
	if c.Restricted() && !n.Matches(c.Scope.selector) {
		return c.refuse(actions, n.Name, "the node does not match the selector")
	}
	return nil
}

// refuse names the action and the scope. subject is a node's name, or empty.
func (c Caller) refuse(actions UserActions, subject, why string) error {
	if subject != "" {
		subject = " on " + subject
	}
	return fault.New(fault.Denied, "%s, who has %s, is denied the action %s%s: %s", c.Name, c.describeRights(), actions, subject, why)
}

func (c Caller) describeRights() string {
	if c.Scope == nil {
		return "the role " + node.UserRoleName(c.Role)
	}
	return "the scope [" + c.Scope.text + "]"
}

// CheckRights says whether a user, with their rights as they now are, may still make the call that was let in.
func (r *Request) CheckRights() error {
	if c := r.Caller; r.Needs == 0 && c.Role < r.AdmittedRole {
		return fault.New(fault.Denied, "the role of %s has just been changed to %s; nothing was changed", c.Name, node.UserRoleName(c.Role))
	}
	return r.Caller.CheckActions(r.Needs)
}
