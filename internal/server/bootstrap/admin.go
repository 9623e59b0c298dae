package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

// IssueAdmin has the running member of a data folder make a new admin, and returns that user's config.
func IssueAdmin(ctx context.Context, dir, name string) (client.Config, error) {
	d, err := readMember(dir, phaseMember)
	if err != nil {
		return client.Config{}, err
	}
	host, port, _ := net.SplitHostPort(cmp.Or(d.state.Addresses.Listen, defaultListen))
	if isWildcard(host) {
		host = "localhost"
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c, err := d.dial([]string{net.JoinHostPort(host, port)}, client.OnUnreachable(func(err error) {
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrWrongCluster) {
			cancel(fmt.Errorf("the member of %s is not running; start it first", dir))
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
	return d.userConfig(cluster.GetClusterName(), cluster.GetEndpoints(), name, key)
}

func (d *dataDir) userConfig(cluster string, endpoints []string, name string, key *identity.Key) (client.Config, error) {
	ca, err := d.state.CA.parse()
	if err != nil {
		return client.Config{}, err
	}
	certificate, err := ca.IssueClient(name, key.Public())
	return client.Config{
		Cluster: cluster, Endpoints: endpoints, CA: d.state.CA.Certificate, NextCA: d.state.NextCA.Certificate,
		Certificate: string(certificate), Key: string(key.PEM()),
	}, err
}

// keepAdminCurrent makes sure that the admin's config in the folder, if it is still there, names this member.
func (d *dataDir) keepAdminCurrent(endpoint string) error {
	config, err := client.LoadConfig(d.path(adminFile))
	if err != nil || slices.Contains(config.Endpoints, endpoint) {
		return nil //nolint:nilerr // the file is its owner's to move or change
	}
	config.Endpoints = append(config.Endpoints, endpoint)
	return config.Save(d.path(adminFile))
}

// dial connects as the member.
func (d *dataDir) dial(endpoints []string, opts ...client.Option) (*client.Client, error) {
	return client.Dial(client.Config{
		Endpoints: endpoints, CA: d.state.CA.Certificate, NextCA: d.state.NextCA.Certificate, Certificate: string(d.key.SelfSigned()), Key: d.state.Key,
	}, opts...)
}
