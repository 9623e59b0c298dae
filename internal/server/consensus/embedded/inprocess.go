package embedded

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
)

// inProcessClient returns a client that calls a started server directly.
//
// It leaves out the quota check that v3client puts in front of writes. That one keeps measuring the database that
// the member started with, even after a snapshot has replaced it, and so can refuse writes for ever. etcd checks
// the quota again as it applies each write.
func inProcessClient(server *etcdserver.EtcdServer, flow *flowControl, ready func(context.Context) error) (*clientv3.Client, *guardedKV) {
	stopping, stop := context.WithCancel(context.Background())
	kv := &guardedKV{KVServer: v3rpc.NewKVServer(server), server: server, flow: flow, stopping: stopping, ready: ready}
	// etcd waits for attached goroutines before it closes its database.
	server.GoAttach(func() {
		<-server.StoppingNotify()
		stop()
		kv.open.Lock()
		defer kv.open.Unlock()
	})
	client := v3client.New(server)
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(kv), client)
	return client, kv
}

// guardedKV keeps calls away from a closed database, where they would panic. A member that is removed closes it
// without notice.
type guardedKV struct {
	pb.KVServer
	server   *etcdserver.EtcdServer
	flow     *flowControl
	stopping context.Context
	ready    func(context.Context) error
	open     sync.RWMutex // each call holds it for reading
}

func (kv *guardedKV) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	resp, err := guard(ctx, kv, kv.KVServer.Range, req)
	if resp.GetMore() {
		kv.flow.sawPage()
	}
	return resp, err
}

func (kv *guardedKV) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	return guard(ctx, kv, func(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
		if err := kv.flow.admit(ctx, kv.server, req); err != nil {
			return nil, err
		}
		return kv.KVServer.Txn(ctx, req)
	}, req)
}

func (kv *guardedKV) Compact(ctx context.Context, req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return guard(ctx, kv, kv.KVServer.Compact, req)
}

func guard[Req, Resp any](ctx context.Context, kv *guardedKV, call func(context.Context, *Req) (*Resp, error), req *Req) (resp *Resp, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(kv.stopping, cancel)()
	err = kv.whileOpen(func() error {
		if err = kv.ready(ctx); err == nil {
			resp, err = call(ctx, req)
		}
		return err
	})
	return resp, err
}

func (kv *guardedKV) whileOpen(use func() error) error {
	kv.open.RLock()
	defer kv.open.RUnlock()
	if isClosed(kv.server.StoppingNotify()) {
		return rpctypes.ErrGRPCStopped
	}
	err := use()
	if err != nil && kv.stopping.Err() != nil {
		return rpctypes.ErrGRPCStopped
	}
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
