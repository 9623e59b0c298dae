package replay

import (
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// maxSelectors bounds what is kept for one user. So many would not fit in a scope.
const maxSelectors = 512

// rights are what a user was allowed in the backup and after every update since.
type rights struct {
	role       storagev1.UserRole
	expireTime int64
	allow      []curatorv1.UserAction
	// The rest counts only if one of the user's versions was an operator with a scope.
	scoped    bool
	selectors map[string]bool
	ownHolds  []string
}

func rightsOf(u *storagev1.User) *rights {
	r := &rights{role: u.Role, expireTime: u.ExpireTime, allow: nodeview.Actions(), selectors: map[string]bool{}}
	r.narrow(u)
	return r
}

// narrow takes away whatever another version of the user is not allowed.
func (r *rights) narrow(u *storagev1.User) {
	caller := admission.UserCaller(u)
	r.role = min(r.role, u.Role)
	r.allow = slices.DeleteFunc(r.allow, func(a curatorv1.UserAction) bool { return !caller.Allows(admission.SetOf(a)) })
	// An event has whole seconds.
	if second := int64(time.Second); u.ExpireTime != 0 && (r.expireTime == 0 || u.ExpireTime/second < r.expireTime/second) {
		r.expireTime = u.ExpireTime
	}
	if !caller.Restricted() {
		return
	}
	if !r.scoped {
		r.scoped, r.ownHolds = true, slices.Clone(u.Scope.OwnHolds)
	}
	r.ownHolds = slices.DeleteFunc(r.ownHolds, func(name string) bool { return !slices.Contains(u.Scope.OwnHolds, name) })
	if u.Scope.Selector != "" && len(r.selectors) <= maxSelectors {
		r.selectors[u.Scope.Selector] = true
	}
}

// give returns a copy of the backup's user with these rights. An operator whose rights no scope can say becomes a viewer.
func (r *rights) give(before *storagev1.User) *storagev1.User {
	u := proto.CloneOf(before)
	u.Role, u.ExpireTime, u.Scope = r.role, r.expireTime, nil
	switch {
	case r.role == auth.Viewer:
		u.Scope, _ = node.ParseScope(&curatorv1.Scope{Allow: r.allow}, auth.Viewer) // that is backup, or nothing
	case r.scoped:
		scope, err := node.ParseScope(r.operatorScope(), auth.Operator)
		if u.Scope = scope; err != nil || len(r.allow) == 0 || len(r.selectors) > maxSelectors {
			u.Role, u.Scope = auth.Viewer, nil
		}
	}
	u.FormerAdmin = before.FormerAdmin || records.HasBeenAdmin(before) && u.Role != auth.Admin
	return u
}

func (r *rights) operatorScope() *curatorv1.Scope {
	all := slices.Sorted(maps.Keys(r.selectors))
	needed := slices.DeleteFunc(slices.Clone(all), func(selector string) bool {
		return slices.ContainsFunc(all, func(other string) bool { return strings.HasPrefix(other, selector+",") })
	})
	scope := &curatorv1.Scope{Selector: strings.Join(needed, ","), Allow: r.allow}
	if slices.Contains(r.allow, curatorv1.UserAction_USER_ACTION_HOLD) {
		scope.OwnHolds = r.ownHolds
	}
	// An empty list allows all but backup. An empty scope would be none at all, which allows more.
	if len(r.allow) == len(nodeview.Actions())-1 && (scope.Selector != "" || len(scope.OwnHolds) > 0) {
		scope.Allow = nil
	}
	return scope
}

// parseRights returns a version of a user with the rights in an event, or nil if they are missing or cannot be understood.
func parseRights(v *nodeview.Rights) *storagev1.User {
	if v == nil {
		return nil
	}
	u := &storagev1.User{Role: storagev1.UserRole(storagev1.UserRole_value["USER_ROLE_"+strings.ToUpper(v.Role)])}
	if v.ExpireTime != "" {
		end, err := time.Parse(time.RFC3339, v.ExpireTime)
		if u.ExpireTime = end.UnixNano(); err != nil || u.ExpireTime <= 0 || !time.Unix(0, u.ExpireTime).Equal(end) {
			return nil
		}
	}
	scope := &curatorv1.Scope{Selector: v.Selector, OwnHolds: v.OwnHolds}
	for _, name := range v.Allow {
		scope.Allow = append(scope.Allow, curatorv1.UserAction(curatorv1.UserAction_value["USER_ACTION_"+strings.ToUpper(name)]))
	}
	var err error
	if u.Scope, err = node.ParseScope(scope, u.Role); err != nil || auth.ValidateRole(u.Role) != nil {
		return nil
	}
	return u
}
