// Package floor has the servers that show what Curator's parts can do alone: etcd committing, and gRPC sending.
package floor

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
)

// CommitPath is where a [Commits] is posted, as JSON. The answer is a [Committed].
const CommitPath = "/floor/commit"

// Commits asks etcd's own process for one transaction after another.
type Commits struct {
	// Each transaction gives PerTxn of the Keys new values, of ValueBytes each.
	Keys, PerTxn, ValueBytes int
	Duration                 time.Duration
}

// Committed says how many keys were written, and in what time.
type Committed struct {
	Keys    int
	Elapsed time.Duration
}

// ServeEtcd runs an etcd with default settings, in plain HTTP, until ctx ends.
func ServeEtcd(ctx context.Context, dir, address string) error {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.LogLevel, cfg.EnableGRPCGateway = dir, "error", false
	cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: address}}
	cfg.ListenPeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.AdvertiseClientUrls, cfg.AdvertisePeerUrls = cfg.ListenClientUrls, cfg.ListenPeerUrls
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	c := &committer{ready: make(chan struct{})}
	cfg.UserHandlers = map[string]http.Handler{CommitPath: c}
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return err
	}
	defer etcd.Close()
	c.kv = v3client.New(etcd.Server)
	close(c.ready)
	select {
	case <-ctx.Done():
		return nil
	case err := <-etcd.Err():
		return err
	}
}

// committer serves one request at a time.
type committer struct {
	ready chan struct{}
	kv    clientv3.KV
	// written is in each value, so that no two are the same.
	written int
}

func (c *committer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	<-c.ready
	var ask Commits
	var done Committed
	err := json.NewDecoder(r.Body).Decode(&ask)
	if err == nil {
		done, err = c.commit(r.Context(), ask)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(done) // the caller notices a broken answer
}

func (c *committer) commit(ctx context.Context, ask Commits) (Committed, error) {
	const prefix = "/floor/"
	before, err := c.kv.Get(ctx, prefix)
	if err != nil {
		return Committed{}, err
	}
	var key string
	var txns int64
	puts, value := make([]clientv3.Op, ask.PerTxn), make([]byte, max(8, ask.ValueBytes))
	began := time.Now()
	for ; txns == 0 || time.Since(began) < ask.Duration; txns++ {
		for i := range puts {
			c.written++
			binary.BigEndian.PutUint64(value, uint64(c.written))
			key = prefix + strconv.Itoa(c.written%ask.Keys)
			puts[i] = clientv3.OpPut(key, string(value))
		}
		if _, err := c.kv.Txn(ctx).Then(puts...).Commit(); err != nil {
			return Committed{}, err
		}
	}
	done := Committed{Keys: int(txns) * ask.PerTxn, Elapsed: time.Since(began)}

	after, err := c.kv.Get(ctx, key)
	if err != nil {
		return done, err
	}
	if revisions := after.Header.Revision - before.Header.Revision; revisions != txns {
		return done, fmt.Errorf("%d transactions made %d revisions", txns, revisions)
	}
	if len(after.Kvs) != 1 || string(after.Kvs[0].Value) != string(value) {
		return done, fmt.Errorf("%s lacks the value that was written last", key)
	}
	return done, nil
}
