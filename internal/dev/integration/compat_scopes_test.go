package integration

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// scoped leaves a user who expired, came back as an admin and was then narrowed, with a ticket of theirs. It revokes another.
func (f *sampleFleet) scoped() {
	is(f.AddUser(f.ctx, &v1.AddUserRequest{Name: "team", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: identity.NewKey().Public(), Ttl: durationpb.New(time.Nanosecond)})).ok(f.t)
	f.user("team", v1.UserRole_USER_ROLE_ADMIN, nil)
	is(f.UpdateUser(f.ctx, &v1.UpdateUserRequest{
		Name: "team", UpdateMask: mask("role", "scope"), Role: v1.UserRole_USER_ROLE_OPERATOR,
		Scope: &v1.Scope{Selector: "team=a", Allow: []v1.UserAction{v1.UserAction_USER_ACTION_HOLD, v1.UserAction_USER_ACTION_TICKET}, OwnHolds: []string{"kubernetes"}},
	})).ok(f.t)
	team := f.sample.dial(f.t, f.config.Endpoints[0], "team").Management()
	is(team.CreateTicket(f.ctx, &v1.CreateTicketRequest{Labels: pairs("team", "a"), Ttl: lifelong})).ok(f.t)
	f.user("left", v1.UserRole_USER_ROLE_VIEWER, nil)
	is(f.RevokeUser(f.ctx, &v1.RevokeUserRequest{Name: "left"})).ok(f.t)
}
