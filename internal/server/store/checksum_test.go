package store_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// loads returns nil if a new store can load the records, or else why it stops.
func loads(t *testing.T, etcd *consensus.Etcd) error {
	s := st.New(etcd)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		_ = s.WaitLoaded(ctx) // either way it is over
		stop()
	}()
	return s.Run(ctx)
}

func TestRecordsThatDifferFromWhatWasCommittedAreFound(t *testing.T) {
	t.Parallel()
	etcd := consensustest.Embedded(t)
	s := st.Found(t, etcd)
	st.Must(t, loads(t, etcd))
	stop := st.Run(t, s)
	st.Lead(t, s, etcd)
	get := func(key string) string {
		reply, err := etcd.Client.Get(t.Context(), key)
		st.Must(t, err)
		return string(reply.Kvs[0].Value)
	}
	st.Write(t, s, st.Put("a", "env", "test"), st.Put("gone"))
	key, headKey := etcd.Prefix+"data/nodes/"+s.Node("a").Id, etcd.Prefix+"data/head"
	past := get(key)
	st.Write(t, s, st.Put("a", "env", "live"), st.Put("a", "env", "prod"), st.Delete("gone"), st.Put("b"))
	stop()
	good, goodHead := get(key), get(headKey)
	head := func(change func(*storagev1.Head)) string {
		h := &storagev1.Head{}
		st.Must(t, proto.Unmarshal([]byte(goodHead), h))
		change(h)
		return string(wire.Marshal(h))
	}
	flipped := clientv3.OpPut(key, string(bytes.Replace([]byte(good), []byte("prod"), []byte("prud"), 1)))

	for name, c := range map[string]struct {
		node clientv3.Op
		head string
		want error
	}{
		"intact":                 {clientv3.OpPut(key, good), goodHead, nil},
		"one byte changed":       {flipped, goodHead, store.ErrDamaged},
		"no longer a message":    {clientv3.OpPut(key, "\xff"), goodHead, store.ErrDamaged},
		"missing":                {clientv3.OpDelete(key), goodHead, store.ErrDamaged},
		"back from the past":     {clientv3.OpPut(key, past), goodHead, store.ErrDamaged},
		"the head changed":       {clientv3.OpPut(key, good), head(func(h *storagev1.Head) { h.HistoryNext-- }), store.ErrDamaged},
		"an older leader's":      {flipped, head(func(h *storagev1.Head) { h.Commit++ }), nil},
		"from before a checksum": {flipped, head(func(h *storagev1.Head) { h.Checksum, h.ChecksumCommit, h.Commit = nil, 0, 0 }), nil},
	} {
		// Damage leaves no later revision than the head's.
		_, err := etcd.Client.Txn(t.Context()).Then(c.node, clientv3.OpPut(headKey, c.head)).Commit()
		st.Must(t, err)
		_, dumped := s.Dump(t.Context())
		if loaded := loads(t, etcd); !errors.Is(loaded, c.want) || !errors.Is(dumped, c.want) {
			t.Errorf("%s: loading gives %v and a backup %v, want %v", name, loaded, dumped, c.want)
		}
	}
}

// An older curatord keeps the checksum as a field that it does not know, while its restore changes the records.
func TestTheChecksumThatARestoreCarriesAlongIsIgnored(t *testing.T) {
	t.Parallel()
	etcd := consensustest.Embedded(t)
	s := st.Found(t, etcd)
	stop := st.Run(t, s)
	st.Lead(t, s, etcd)
	st.Write(t, s, st.Put("a"))
	stop()
	dump, err := s.Dump(t.Context())
	st.Must(t, err)
	snapshot, err := store.ParseSnapshot(dump)
	st.Must(t, err)
	restored := consensustest.Embedded(t)
	st.Must(t, snapshot.Seed(t.Context(), restored, "owner", &storagev1.HistoryPage_Entry{}))
	st.Must(t, loads(t, restored))
}
