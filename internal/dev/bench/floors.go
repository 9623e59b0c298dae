package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/dev/bench/floor"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const floorKeyFile = "floor.pem"

// likeCurators returns a node with the fields that Curator gives an imported one.
func (f *fleet) likeCurators(node int, value string, version uint64) *curatorv1.Node {
	n := &curatorv1.Node{
		Id: fmt.Sprintf("n_%016d", node), Name: f.names[node], Version: version, State: curatorv1.NodeState_NODE_STATE_EXPECTED,
		Labels: &curatorv1.NodeLabels{}, Instance: &curatorv1.Instance{Source: "bench"}, CreateTime: timestamppb.Now(),
	}
	set := f.firstLabels(node)
	set[f.key] = value
	for _, key := range slices.Sorted(maps.Keys(set)) {
		n.Labels.Pairs = append(n.Labels.Pairs, &curatorv1.NodeLabels_Pair{Key: key, Value: set[key], Source: curatorv1.Source_SOURCE_INVENTORY})
	}
	return n
}

// commit has the etcd at address commit perTxn values of a node's size at a time, for d.
func (t *target) commit(ctx context.Context, address string, perTxn int, d time.Duration) (sample, error) {
	ask, err := json.Marshal(floor.Commits{
		Keys: t.Nodes, PerTxn: min(perTxn, t.Nodes), ValueBytes: proto.Size(t.fleet.likeCurators(0, "0", 1)), Duration: d,
	})
	if err != nil {
		return sample{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+floor.CommitPath, bytes.NewReader(ask))
	if err != nil {
		return sample{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return sample{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	var done floor.Committed
	if err != nil || json.Unmarshal(answer, &done) != nil {
		return sample{}, errors.Join(err, fmt.Errorf("etcd answered %s: %s", response.Status, answer))
	}
	return rate(done.Keys, done.Elapsed), nil
}

// startGRPCFloor runs bare gRPC with mutual TLS, and hands it the encoded fleet.
func startGRPCFloor(ctx context.Context, s *site) (*target, error) {
	ca, key := identity.NewCA("floor"), identity.NewKey()
	cert, err := ca.IssueServer(key)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.path(floorKeyFile), slices.Concat(cert, ca.CertificatePEM(), key.PEM()), 0o600); err != nil {
		return nil, err
	}
	settings, err := identity.ClientTLS(ca.Fingerprint(), key.SelfSigned(), key.PEM())
	if err != nil {
		return nil, err
	}
	address, pid, err := s.serve(ctx, childGRPC)
	if err != nil {
		return nil, err
	}
	s.pids = func() []int { return []int{pid} }

	f := newFleet(s.Nodes, false)
	t := &target{site: s, fleet: f, forgets: true, dial: func(ctx context.Context, _ int) (conn, error) {
		bare, err := dialBare(address, settings)
		if err != nil {
			return nil, err
		}
		c := &floorConn{newCuratorConn(f, bare)}
		if err := c.watch(ctx, "now", nil, func(string) error { return errEnough }); !errors.Is(err, errEnough) {
			return nil, errors.Join(err, bare.Close())
		}
		return c, nil
	}}
	return t, t.withClients(ctx, 1, func(clients []conn) error {
		events := encodeEvents(s.Nodes, func(i int) *curatorv1.Node { return f.likeCurators(i, "0", 1) })
		return clients[0].(*floorConn).call(ctx, floor.MethodKeep, events)
	})
}

// encodeEvents packs n nodes into watch events of the size that Curator sends.
func encodeEvents(n int, node func(int) *curatorv1.Node) [][]byte {
	var events [][]byte
	for i := range n {
		if len(events) == 0 || len(events[len(events)-1]) >= wire.ChunkBytes {
			events = append(events, nil)
		}
		last := &events[len(events)-1]
		*last = append(*last, wire.Marshal(&curatorv1.WatchEvent{Nodes: []*curatorv1.Node{node(i)}})...)
	}
	return events
}

// floorConn watches and decodes as a client of Curator does. Its server cannot list.
type floorConn struct{ *curatorConn }

func (c *floorConn) call(ctx context.Context, method string, events [][]byte) error {
	for _, event := range events {
		if err := c.Invoke(ctx, method, &wire.Message{Parts: []wire.Part{wire.Bytes(event)}}, new(emptypb.Empty), wire.CallOption()); err != nil {
			return err
		}
	}
	return nil
}

// send encodes all changes of a batch, and then has them sent. It returns when the sending began.
func (c *floorConn) send(ctx context.Context, r *batch) (began time.Time, err error) {
	events := encodeEvents(len(r.values), func(i int) *curatorv1.Node {
		_, before := c.fleet.last(r.node(i))
		n := c.fleet.likeCurators(r.node(i), r.values[i], before+1)
		err = errors.Join(err, c.fleet.acknowledge(r.node(i), r.values[i], before, c.record(n)))
		return n
	})
	began = time.Now()
	return began, errors.Join(err, c.call(ctx, floor.MethodSend, events))
}
