package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// habit is how a watcher reads.
type habit string

const (
	// A steady watcher keeps a stream for as long as it lasts, so a stream that goes quiet leaves it behind.
	steady habit = "steady"
	// A hopping one drops its stream at random, and resumes on another member.
	hopping habit = "hopping"
	// A slow one is steady, but reads far less than is written.
	slow habit = "slow"
	// A cached one is a [client.Cache].
	cached habit = "cached"
)

var habits = []habit{steady, hopping, slow, cached}

type watcher struct {
	*view
	name string
	// cursor belongs to the watcher's goroutine.
	cursor []byte
}

// startWatchers starts a watcher of each habit, which runs until ctx ends.
func (r *run) startWatchers(ctx context.Context, s scope) (started []*watcher) {
	for _, h := range habits {
		w := &watcher{view: newView(s), name: fmt.Sprintf("the %s watcher of %+v", h, s)}
		started = append(started, w)
		r.tasks.Go(func() {
			follow := func() error { return r.followStreams(ctx, w, h) }
			if h == cached {
				follow = func() error { return r.followCache(ctx, w) }
			}
			if err := follow(); ctx.Err() == nil {
				r.fail(fmt.Errorf("%s: %w", w.name, err))
			}
		})
	}
	return started
}

func (r *run) followStreams(ctx context.Context, w *watcher, h habit) error {
	random := r.random(w.name)
	for at := random.IntN(len(r.members)); ; at += 1 + random.IntN(len(r.members)-1) {
		m := r.members[at%len(r.members)]
		err := r.followStream(ctx, w, h, m, random)
		if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled {
			return fmt.Errorf("on %s: %w", m.name, err)
		}
		if !sleep(ctx, time.Duration(random.IntN(100))*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *run) followStream(ctx context.Context, w *watcher, h habit, m *member, random *rand.Rand) error {
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	if h == hopping {
		defer time.AfterFunc(time.Duration(random.IntN(1500))*time.Millisecond, drop).Stop()
	}
	stream, err := curatorv1.NewCuratorServiceClient(m.conn).Watch(ctx, w.scope.request(w.cursor))
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		if event.GetStartOver() {
			r.startsOver.Add(1)
		} else if first && len(w.cursor) > 0 {
			r.resumes.Add(1)
		}
		// Without a cursor, the whole state comes unannounced.
		event.StartOver = event.GetStartOver() || first && len(w.cursor) == 0
		if event.GetStartOver() || len(event.GetCursor()) > 0 {
			w.cursor = event.GetCursor()
		}
		if err := r.deliver(w, event); err != nil {
			return err
		}
		if h == slow && !r.settling.Load() {
			sleep(ctx, 200*time.Millisecond)
		}
	}
}

func (s scope) request(cursor []byte) *curatorv1.WatchRequest {
	req := &curatorv1.WatchRequest{Cursor: cursor}
	if s.name != "" {
		req.Kind = &curatorv1.WatchRequest_NodeInCluster_{NodeInCluster: &curatorv1.WatchRequest_NodeInCluster{NodeId: s.name}}
	} else {
		req.Kind = &curatorv1.WatchRequest_NodesInCluster_{NodesInCluster: &curatorv1.WatchRequest_NodesInCluster{Selector: s.selector()}}
	}
	return req
}

func (r *run) followCache(ctx context.Context, w *watcher) error {
	conn, err := client.Dial(r.config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return client.NewCache(conn, client.CacheOptions{Node: w.scope.name, Selector: w.scope.selector(), OnUpdate: func(u client.Update) {
		event := &curatorv1.WatchEvent{Nodes: u.Changed}
		for _, gone := range u.Removed {
			event.NodeTombstones = append(event.NodeTombstones, &curatorv1.WatchEvent_NodeTombstone{NodeId: gone.Node.GetId(), LeftSelector: gone.LeftSelector})
		}
		if err := r.deliver(w, event); err != nil {
			r.fail(fmt.Errorf("%s: %w", w.name, err))
		}
	}}).Run(ctx)
}

func (r *run) deliver(w *watcher, event *curatorv1.WatchEvent) error {
	r.events.Add(1)
	r.tombstones.Add(int64(len(event.GetNodeTombstones())))
	for _, n := range event.GetNodes() {
		r.history.addWatched(n.GetName(), recordOf(n))
		r.noteIfRecorded(n)
	}
	return w.apply(event)
}

// expectStreamEnd opens a stream on a member that is about to lose its quorum, when silence would look like a fleet
// at rest. The returned function waits for the member to end it.
func (r *run) expectStreamEnd(m *member) (await func()) {
	var stream grpc.ServerStreamingClient[curatorv1.WatchEvent]
	r.until("a stream from "+m.name, func(context.Context) (err error) {
		if stream, err = curatorv1.NewCuratorServiceClient(m.conn).Watch(r.ctx, scope{name: "nobody"}.request(nil)); err == nil {
			_, err = stream.Recv()
		}
		return err
	})
	return func() {
		defer time.AfterFunc(patience, func() { r.fail(fmt.Errorf("%s has no quorum, but keeps a stream open", m.name)) }).Stop()
		if _, err := stream.Recv(); status.Code(err) != codes.Unavailable {
			r.must(fmt.Errorf("a stream from %s, which has no quorum, gave %v and not UNAVAILABLE", m.name, status.Code(err)))
		}
	}
}

// mirror returns the fleet as this member has it, and the cursor for that. A member serves Watch from its own copy.
func (m *member) mirror(ctx context.Context) (v *view, cursor []byte, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := curatorv1.NewCuratorServiceClient(m.conn).Watch(ctx, scope{}.request(nil))
	for v = newView(scope{}); err == nil && cursor == nil; {
		var event *curatorv1.WatchEvent
		if event, err = stream.Recv(); err == nil {
			cursor, err = event.GetCursor(), v.apply(event)
		}
	}
	return v, cursor, err
}
