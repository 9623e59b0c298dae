package node

import (
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const maxScopeSelectorBytes = 1 << 10

// ParseScope checks the scope of a request for a user with that role. It returns nil for an empty one.
func ParseScope(in *curatorv1.Scope, role storagev1.UserRole) (*storagev1.Scope, error) {
	if in.GetSelector() == "" && len(in.GetAllow()) == 0 && len(in.GetOwnHolds()) == 0 {
		return nil, nil
	}
	if len(in.Selector) > maxScopeSelectorBytes {
		return nil, fault.Field("scope.selector", "the selector has %d bytes; a scope's may have %d", len(in.Selector), maxScopeSelectorBytes)
	}
	selector, err := ParseSelector(in.Selector)
	if err != nil {
		return nil, err
	}
	if in.Selector != "" && selector.Empty() {
		return nil, fault.Field("scope.selector", "the selector is blank, and would match every node; give it a term, or leave it out")
	}
	scope := &storagev1.Scope{Selector: selector.String(), OwnHolds: slices.Compact(slices.Sorted(slices.Values(in.OwnHolds)))}
	for _, a := range slices.Compact(slices.Sorted(slices.Values(in.Allow))) {
		if err := ValidateAction("scope.allow", a); err != nil {
			return nil, err
		}
		scope.Allow = append(scope.Allow, int32(a))
	}
	if len(scope.OwnHolds) > maxHolds {
		return nil, fault.Field("scope.own_holds", "these are %d holds; the limit is %d", len(scope.OwnHolds), maxHolds)
	}
	for _, name := range scope.OwnHolds {
		if err := validateHoldName(name); err != nil {
			return nil, err
		}
	}
	return scope, checkScopeFits(scope, role)
}

// ValidateAction checks the action in a field of a request.
func ValidateAction(field string, a curatorv1.UserAction) error {
	if all := nodeview.Actions(); !slices.Contains(all, a) {
		return fault.Field(field, "%v is not an action; use one of %s", a, strings.Join(nodeview.ActionNames(all), ", "))
	}
	return nil
}

func checkScopeFits(s *storagev1.Scope, role storagev1.UserRole) error {
	allows := func(a curatorv1.UserAction) bool { return slices.Contains(s.Allow, int32(a)) }
	backup := allows(curatorv1.UserAction_USER_ACTION_BACKUP)
	switch {
	case role == storagev1.UserRole_USER_ROLE_ADMIN:
		return fault.Field("scope", "an admin cannot have a scope, since an admin could lift it; use the role operator, or no scope")
	case role == storagev1.UserRole_USER_ROLE_VIEWER && (!backup || len(s.Allow) > 1 || s.Selector != "" || len(s.OwnHolds) > 0):
		return fault.Field("scope", "a viewer reads the whole fleet and changes nothing, so its scope can only allow backup; use the role operator, or no scope")
	case role != storagev1.UserRole_USER_ROLE_VIEWER && backup:
		return fault.Field("scope.allow", "only a viewer can be given backup; add a user of its own for backups")
	case len(s.OwnHolds) > 0 && len(s.Allow) > 0 && !allows(curatorv1.UserAction_USER_ACTION_HOLD):
		return fault.Field("scope.own_holds", "own holds are of no use without the action hold; allow that too, or name none")
	}
	return nil
}

// ScopeProto returns a scope as the API shows it. Nil stays nil.
func ScopeProto(s *storagev1.Scope) *curatorv1.Scope {
	if s == nil {
		return nil
	}
	out := &curatorv1.Scope{Selector: s.Selector, OwnHolds: s.OwnHolds}
	for _, a := range s.Allow {
		out.Allow = append(out.Allow, curatorv1.UserAction(a))
	}
	return out
}
