package curator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

// IssueAdmin returns the config of a new admin, on the strength of a running member's data folder. It is the way
// back in when every admin's config is lost. A user who had that name is shut out.
func IssueAdmin(ctx context.Context, dataDir, name string) (client.Config, error) {
	f, err := readMember(dataDir, phaseMember)
	if err != nil {
		return client.Config{}, err
	}
	host, port, _ := net.SplitHostPort(cmp.Or(f.state.Addresses.Listen, defaultListen))
	if everywhere(host) {
		host = "localhost"
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c, err := f.dial([]string{net.JoinHostPort(host, port)}, client.OnUnreachable(func(err error) {
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrWrongCluster) {
			cancel(fmt.Errorf("the member of %s is not running; start it first", dataDir))
		}
	}))
	if err != nil {
		return client.Config{}, err
	}
	defer c.Close()

	cluster, err := c.WhoAmI(ctx)
	if err != nil {
		return client.Config{}, cmp.Or(context.Cause(ctx), err)
	}
	key := identity.NewKey()
	if _, err := peerv1.NewPeerServiceClient(c).IssueAdmin(ctx, &peerv1.IssueAdminRequest{Name: name, PublicKey: key.Public()}); err != nil {
		return client.Config{}, err
	}
	return f.userConfig(cluster.GetClusterName(), cluster.GetEndpoints(), name, key)
}
