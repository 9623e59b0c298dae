package store

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/wait"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	// pageKeys is large because etcd walks the rest of its index for each page.
	pageKeys    = 10_000
	pageTimeout = 30 * time.Second
)

// follow loads the records and applies every later commit. When the watch breaks, by a compaction or otherwise, it
// loads them again, and observers see only the difference.
func (s *Store) follow(ctx context.Context) error {
	for ; ctx.Err() == nil; wait.Sleep(ctx, retryPause) {
		kvs, revision, err := s.readAll(ctx, dataKeys)
		if err != nil {
			s.log.Debug("cannot load the records yet", "error", err)
			continue
		}
		if err := s.loadAll(kvs); err != nil {
			return err
		}
		if err := s.watch(ctx, revision); err != nil {
			return err
		}
	}
	return nil
}

// readAll returns the keys under a prefix as of one revision. It decodes nothing meanwhile, to be done before a
// compaction takes that revision away.
func (s *Store) readAll(ctx context.Context, prefix string, options ...clientv3.OpOption) (kvs []*mvccpb.KeyValue, revision int64, err error) {
	from, end := s.key(prefix), clientv3.GetPrefixRangeEnd(s.key(prefix))
	for {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := s.etcd.Client.Get(pageCtx, from, append(options, clientv3.WithRange(end), clientv3.WithLimit(pageKeys), clientv3.WithRev(revision))...)
		cancel()
		if err != nil {
			return nil, 0, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		kvs = append(kvs, page.Kvs...)
		if !page.More {
			return kvs, revision, nil
		}
		from = string(kvs[len(kvs)-1].Key) + "\x00"
	}
}

func (s *Store) name(kv *mvccpb.KeyValue) string {
	return strings.TrimPrefix(string(kv.Key), s.etcd.Prefix)
}

// loadAll takes the mirror to the revision of the last commit, not to etcd's, which also counts elections: a cursor must
// not be ahead of the members that followed the same commits.
func (s *Store) loadAll(kvs []*mvccpb.KeyValue) error {
	whole, u := newDelta(), Update{}
	var headRevision int64
	// The cluster's key sorts first, so a newer format is refused before any record of it is misread.
	for _, kv := range kvs {
		key := s.name(kv)
		if err := whole.decode(key, kv.Value, kv.ModRevision); err != nil {
			return cmp.Or(s.verify(kvs), err)
		}
		u.Revision = max(u.Revision, kv.ModRevision)
		switch key {
		case headKey:
			headRevision = kv.ModRevision
		case deletionKey:
			u.Horizon = kv.ModRevision
		}
	}
	if whole.cluster == nil || whole.head == nil {
		return ErrNoCluster
	}
	if err := cmp.Or(s.verify(kvs), s.checkEpoch(whole.cluster)); err != nil {
		return err
	}
	s.replace(whole, u, headRevision)
	return nil
}

var errReplaced = errors.New("etcd's data was replaced or went back in time while this member ran; " +
	"to go back to a backup, use curatord restore, which also protects watchers and pending decommissions")

func (s *Store) checkEpoch(next *Cluster) error {
	if old := s.Cluster(); old != nil && next != nil && old.Epoch != next.Epoch {
		return errReplaced
	}
	return nil
}

// watch applies the commits after a revision, until the watch breaks.
func (s *Store) watch(ctx context.Context, after int64) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for reply := range s.etcd.Client.Watch(ctx, s.key(dataKeys), clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
		if reply.Err() != nil {
			s.log.Debug("the watch on etcd broke", "error", reply.Err())
			break
		}
		// etcd never splits a revision between replies.
		for events := reply.Events; len(events) > 0; {
			n := 1
			for n < len(events) && events[n].Kv.ModRevision == events[0].Kv.ModRevision {
				n++
			}
			if err := s.applyEvents(events[:n]); err != nil {
				return err
			}
			events = events[n:]
		}
	}
	return nil
}

func (s *Store) applyEvents(events []*clientv3.Event) error {
	revision := events[0].Kv.ModRevision
	own := s.inFlight.Load()
	if revision <= s.Revision() {
		return nil
	}
	if own != nil && s.isCommit(events[len(events)-1].Kv, own) {
		s.apply(own, revision, s.writer.Load().hasMore())
		return nil
	}
	d := newDelta()
	for _, event := range events {
		var err error
		if event.Type == clientv3.EventTypeDelete {
			err = d.forget(s.name(event.Kv))
		} else {
			err = d.decode(s.name(event.Kv), event.Kv.Value, revision)
		}
		if err != nil {
			return err
		}
	}
	if err := s.checkEpoch(d.cluster); err != nil {
		return err
	}
	s.apply(d, revision, false)
	return nil
}

// isCommit reports whether kv is the head that d wrote, which spares the leader decoding what it has just encoded.
func (s *Store) isCommit(kv *mvccpb.KeyValue, d *delta) bool {
	head := &storagev1.Head{}
	return s.name(kv) == headKey && proto.Unmarshal(kv.Value, head) == nil && head.Commit == d.head.Commit
}
