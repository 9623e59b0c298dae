package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// link is Curator's client, or a bare gRPC connection.
type link interface {
	grpc.ClientConnInterface
	io.Closer
}

// dialBare has the transport settings of Curator's client, but repeats no call.
func dialBare(address string, settings *tls.Config) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(settings)),
		grpc.WithNoProxy(), grpc.WithDisableRetry(), grpc.WithReadBufferSize(0), grpc.WithDefaultCallOptions(wire.CallOption()),
		grpc.WithStaticStreamWindowSize(2<<20), grpc.WithStaticConnWindowSize(4<<20))
}

type curatorConn struct {
	link
	fleet      *fleet
	management curatorv1.ManagementServiceClient
}

func newCuratorConn(f *fleet, l link) *curatorConn {
	return &curatorConn{link: l, fleet: f, management: curatorv1.NewManagementServiceClient(l)}
}

func (c *curatorConn) close() { _ = c.Close() }

func (c *curatorConn) record(n *curatorv1.Node) record {
	pairs := n.GetLabels().GetPairs()
	r := record{name: n.GetName(), version: n.GetVersion(), labels: len(pairs)}
	for _, pair := range pairs {
		if pair.GetKey() == c.fleet.key {
			r.value = pair.GetValue()
		}
	}
	return r
}

// each leaves out the members, which are nodes too.
func (c *curatorConn) each(nodes []*curatorv1.Node, see func(record) error) error {
	for _, n := range nodes {
		if strings.HasPrefix(n.GetName(), memberPrefix) {
			continue
		}
		if err := see(c.record(n)); err != nil {
			return err
		}
	}
	return nil
}

func (c *curatorConn) onStream(context.Context) (conn, error) { //nolint:unparam // it is a streamer
	return &curatorConn{link: c.link, fleet: c.fleet, management: curatorv1.NewManagementServiceClient(c.link.(*client.Client).Streamed())}, nil
}

func (c *curatorConn) request(name, value string) *curatorv1.SetNodeLabelsRequest {
	return &curatorv1.SetNodeLabelsRequest{Id: name, Upsert: []*curatorv1.Label{{Key: c.fleet.key, Value: value}}}
}

func (c *curatorConn) set(ctx context.Context, name, value string) (record, error) {
	reply, err := c.management.SetNodeLabels(ctx, c.request(name, value))
	if err == nil && !reply.GetChanged() {
		err = wrongf("a write of %s to %s changed nothing", value, name)
	}
	return c.record(reply.GetNode()), err
}

func (c *curatorConn) list(ctx context.Context, selector string, see func(record) error) error {
	stream, err := c.management.ListNodes(ctx, &curatorv1.ListNodesRequest{Selector: selector})
	for err == nil {
		var part *curatorv1.ListNodesResponse
		if part, err = stream.Recv(); err == nil {
			err = c.each(part.GetNodes(), see)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (c *curatorConn) watch(ctx context.Context, from string, see func(record) error, synced func(string) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := curatorv1.NewCuratorServiceClient(c.link).Watch(ctx, &curatorv1.WatchRequest{
		Kind: &curatorv1.WatchRequest_NodesInCluster_{NodesInCluster: &curatorv1.WatchRequest_NodesInCluster{}}, Cursor: []byte(from),
	})
	for err == nil {
		var event *curatorv1.WatchEvent
		if event, err = stream.Recv(); err != nil {
			break
		}
		if event.GetStartOver() || len(event.GetNodeTombstones()) > 0 {
			return wrongf("a watch was told to start over, or of a removal")
		}
		if err = c.each(event.GetNodes(), see); err == nil && event.GetProgress() == curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED {
			err = synced(string(event.GetCursor()))
		}
	}
	return err
}
