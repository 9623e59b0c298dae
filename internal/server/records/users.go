package records

import (
	"fmt"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Users are the people and programs that manage the fleet.
var Users = store.Define(store.Table[*storagev1.User]{
	Kind:    "user",
	Name:    (*storagev1.User).GetName,
	Summary: summarizeUser,
	Level:   node.FirstLevel,
	Limit:   10_000,
	Key:     (*storagev1.User).GetKey,
	Caller:  admission.UserCaller,
})

func summarizeUser(u *storagev1.User) string {
	text := fmt.Sprintf("%s, key %s", node.UserRoleName(u.Role), node.ShortKey(u.Key))
	if u.ExpireTime != 0 {
		text += ", until " + time.Unix(0, u.ExpireTime).UTC().Format(time.RFC3339)
	}
	if u.Scope != nil {
		text += ", " + nodeview.ScopeFlags(node.ScopeProto(u.Scope))
	}
	return text
}
