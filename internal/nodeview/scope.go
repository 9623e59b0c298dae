package nodeview

import (
	"strings"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const actionPrefix = "USER_ACTION_"

// ActionName returns the name that users know, such as "label".
func ActionName(a curatorv1.UserAction) string {
	return strings.ToLower(strings.TrimPrefix(a.String(), actionPrefix))
}

// ActionNames returns the name of each action.
func ActionNames(actions []curatorv1.UserAction) (names []string) {
	for _, a := range actions {
		names = append(names, ActionName(a))
	}
	return names
}

// Actions returns every action, in the order of the API.
func Actions() (all []curatorv1.UserAction) {
	values := curatorv1.UserAction(0).Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		all = append(all, curatorv1.UserAction(values.Get(i).Number()))
	}
	return all
}

// ScopeFlags returns a scope as the flags that set it, or "" for none.
func ScopeFlags(s *curatorv1.Scope) string {
	var flags []string
	if s.GetSelector() != "" {
		flags = append(flags, "--selector '"+s.GetSelector()+"'") // the grammar has no quotes
	}
	if len(s.GetAllow()) > 0 {
		flags = append(flags, "--allow "+strings.Join(ActionNames(s.GetAllow()), ","))
	}
	if len(s.GetOwnHolds()) > 0 {
		flags = append(flags, "--own-hold "+strings.Join(s.GetOwnHolds(), ","))
	}
	return strings.Join(flags, " ")
}
