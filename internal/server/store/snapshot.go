package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Record is one stored key, without the cluster's prefix.
type Record = storagev1.BackupRecord

// Dump returns every record and all history, as of one revision. The store need not run. With [ErrDamaged] it returns
// them too.
func (s *Store) Dump(ctx context.Context) ([]*Record, error) {
	kvs, _, err := s.readAll(ctx, "")
	if err != nil {
		return nil, err
	}
	var records []*Record
	for _, kv := range kvs {
		if key := s.name(kv); strings.HasPrefix(key, dataKeys) || strings.HasPrefix(key, historyKeys) {
			records = append(records, &Record{Key: key, Value: kv.Value})
		}
	}
	return records, s.verify(kvs)
}

// Snapshot is a whole cluster that is not in etcd yet: one about to be founded, or restored.
type Snapshot struct {
	Cluster *storagev1.Cluster
	Nodes   []*node.Node

	head *storagev1.Head
	// others holds the records that pass through unchanged, those of unknown kinds included.
	others map[string][]byte
	// pages are what [Snapshot.Enter] has added.
	pages         [][]*storagev1.HistoryPage_Entry
	lastPageBytes int
}

// NewSnapshot returns a cluster at the first feature level, with no nodes and no records.
func NewSnapshot(cluster *storagev1.Cluster) *Snapshot {
	cluster.Format = uint32(node.FirstLevel)
	return &Snapshot{Cluster: cluster, head: &storagev1.Head{}, others: map[string][]byte{}}
}

// ParseSnapshot checks and decodes what [Store.Dump] returned.
func ParseSnapshot(records []*Record) (*Snapshot, error) {
	d, others := newDelta(), map[string][]byte{}
	for _, r := range records {
		if err := d.decode(r.Key, r.Value, 0); err != nil {
			return nil, err
		}
		if r.Key != clusterKey && r.Key != headKey && !strings.HasPrefix(r.Key, nodeKeys) {
			others[r.Key] = r.Value
		}
	}
	if d.cluster == nil || d.head == nil {
		return nil, errors.New("it holds no cluster")
	}
	snapshot := &Snapshot{Cluster: d.cluster.Cluster, head: d.head, others: others}
	for _, e := range d.nodes {
		snapshot.Nodes = append(snapshot.Nodes, e.Node)
	}
	return snapshot, nil
}

// ErrOccupied says that the prefix holds another cluster, or part of one.
var ErrOccupied = errors.New("etcd already holds a cluster, or part of one, under this prefix")

// Vacant returns [ErrOccupied] if there is any key where a cluster would put its own.
func Vacant(ctx context.Context, etcd *consensus.Etcd) error {
	reply, err := etcd.Client.Txn(ctx).If(vacancy(etcd)...).Then(clientv3.OpGet(etcd.Prefix + clusterKey)).Commit()
	if err == nil && !reply.Succeeded {
		return ErrOccupied
	}
	return err
}

func vacancy(etcd *consensus.Etcd) []clientv3.Cmp {
	return []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(etcd.Prefix+dataKeys), "=", 0).WithPrefix(),
		clientv3.Compare(clientv3.CreateRevision(etcd.Prefix+historyKeys), "=", 0).WithPrefix(),
	}
}

// ReadCluster returns the record of the cluster under the prefix, or [ErrNoCluster].
func ReadCluster(ctx context.Context, etcd *consensus.Etcd) (*Cluster, error) {
	reply, err := etcd.Client.Get(ctx, etcd.Prefix+clusterKey)
	if err != nil {
		return nil, err
	}
	if len(reply.Kvs) == 0 {
		return nil, ErrNoCluster
	}
	return decodeCluster(reply.Kvs[0].Value)
}

// Seed writes the snapshot under a vacant prefix, with a new epoch, and enters event in its journal.
//
// It first claims the prefix for owner, any text that is unique to the caller. The same owner can run it again
// after a crash, and starts afresh, unless the cluster has made a commit since. The cluster's own record and the head
// are written last, so nothing can start from part of a snapshot.
func (s *Snapshot) Seed(ctx context.Context, etcd *consensus.Etcd, owner string, event *storagev1.HistoryPage_Entry) error {
	claimKey := etcd.Prefix + seedKey
	claim := clientv3.OpPut(claimKey, owner)
	again := clientv3.OpTxn([]clientv3.Cmp{
		clientv3.Compare(clientv3.Value(claimKey), "=", owner),
		clientv3.Compare(clientv3.Version(etcd.Prefix+headKey), "<", 2),
	}, []clientv3.Op{claim}, nil)
	claimed, err := etcd.Client.Txn(ctx).If(vacancy(etcd)...).Then(claim).Else(again).Commit()
	if err != nil {
		return err
	}
	if !claimed.Succeeded && !claimed.Responses[0].GetResponseTxn().GetSucceeded() {
		return ErrOccupied
	}
	// This also shuts out what an earlier try still has under way.
	fence := clientv3.Compare(clientv3.ModRevision(claimKey), "=", claimed.Header.Revision)
	for _, ops := range s.transactions(etcd, claimKey, event) {
		reply, err := etcd.Client.Txn(ctx).If(fence).Then(ops...).Commit()
		if errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, rpctypes.ErrGRPCNoSpace) {
			return tooLarge(etcd)
		} else if err != nil {
			return fmt.Errorf("writing to etcd: %w", err)
		}
		if !reply.Succeeded {
			return ErrOccupied
		}
	}
	return checkFits(ctx, etcd)
}

// checkFits refuses a database that etcd has let grow past the quota, as it does for the last few commits.
func checkFits(ctx context.Context, etcd *consensus.Etcd) error {
	if etcd.QuotaBytes <= 0 {
		return nil
	}
	// Compacting writes those commits to the file.
	reply, err := etcd.Client.Get(ctx, etcd.Prefix+headKey)
	if err != nil {
		return err
	}
	if _, err := etcd.Client.Compact(ctx, reply.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
		return err
	}
	size, err := etcd.DatabaseBytes(ctx)
	if err == nil && (consensus.Space{Size: size, Quota: etcd.QuotaBytes}).Full() {
		return tooLarge(etcd)
	}
	return err
}

func tooLarge(etcd *consensus.Etcd) error {
	if etcd.Members == nil {
		return errors.New("the data does not fit in etcd's quota; raise that etcd's --quota-backend-bytes, and run this again")
	}
	return fmt.Errorf("the data does not fit in --etcd-quota %s; run this again with a larger --etcd-quota, and start the member with it too",
		humanize.IBytes(uint64(etcd.QuotaBytes)))
}

func (s *Snapshot) transactions(etcd *consensus.Etcd, claimKey string, event *storagev1.HistoryPage_Entry) [][]clientv3.Op {
	s.Cluster.Epoch = rand.Uint64()
	values := maps.Clone(s.others)
	for _, n := range s.Nodes {
		values[nodeKeys+n.Id] = wire.Marshal(&n.Node)
	}
	s.head.Era++
	for _, entries := range slices.Insert(s.pages, 0, []*storagev1.HistoryPage_Entry{event}) {
		key, page := ChangeLog.appendPage(s.head, time.Now(), entries)
		values[key] = page
	}

	// What an earlier try left goes first: all of the records but the claim.
	data := etcd.Prefix + dataKeys
	txns := [][]clientv3.Op{{
		clientv3.OpDelete(data, clientv3.WithRange(claimKey)),
		clientv3.OpDelete(claimKey+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(data))),
		clientv3.OpDelete(etcd.Prefix+historyKeys, clientv3.WithPrefix()),
	}}
	var ops []clientv3.Op
	size := 0
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if etcd.Prefix+key == claimKey {
			continue
		}
		cost := len(etcd.Prefix) + len(key) + len(values[key]) + keyOverhead
		if len(ops)+reservedOps >= etcd.MaxTxnOps || len(ops) > 0 && size+cost > etcd.MaxTxnBytes {
			txns, ops, size = append(txns, ops), nil, 0
		}
		ops, size = append(ops, clientv3.OpPut(etcd.Prefix+key, string(values[key]))), size+cost
	}
	return append(txns, ops, []clientv3.Op{
		clientv3.OpPut(etcd.Prefix+clusterKey, string(wire.Marshal(s.Cluster))),
		clientv3.OpPut(etcd.Prefix+headKey, string(wire.Marshal(s.head))),
	})
}
