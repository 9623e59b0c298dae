package client

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (f *fake) WatchAndHeartbeat(s curatorv1.CuratorService_WatchAndHeartbeatServer) error {
	first, err := s.Recv()
	if err != nil {
		return err
	}
	return f.stream(s, first.GetWatch())
}

var backlogSent = &curatorv1.WatchEvent{Progress: curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED}

func runCarryingCache(t *testing.T, c *Client) *Cache {
	cache, done := NewCache(c, CacheOptions{Node: "web-1", CarryHeartbeats: true}), make(chan struct{})
	go func() {
		defer close(done)
		_ = cache.Run(t.Context())
	}()
	t.Cleanup(func() { <-done })
	return cache
}

func TestHeartbeatsTravelOnTheWatchWhileItIsOpen(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	cache, s := runCarryingCache(t, c), next(t, f.streams)
	check(t, s.SendMsg(&curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_Event{Event: backlogSent}}))
	check(t, cache.WaitSynced(patient(t)))

	var link peer.Peer
	beat := func(ctx context.Context) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := c.Curator().Heartbeat(ctx, &curatorv1.HeartbeatRequest{RunId: 7}, grpc.Peer(&link))
			done <- err
		}()
		request := &curatorv1.WatchAndHeartbeatRequest{}
		if check(t, s.RecvMsg(request)); request.GetHeartbeat().GetRunId() != 7 {
			t.Fatalf("got %v", request)
		}
		return done
	}
	done := beat(patient(t))
	check(t, s.SendMsg(&curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_Heartbeat{
		Heartbeat: &curatorv1.HeartbeatResponse{Endpoints: []string{f.addr, testenv.FreeAddr(t)}},
	}}))
	if check(t, next(t, done)); len(c.Endpoints()) != 2 || link.LocalAddr == nil || f.calls.Load() != 0 {
		t.Errorf("the endpoints are %v and the link is %v, after %d unary calls", c.Endpoints(), link, f.calls.Load())
	}

	done = beat(patient(t))
	refusal := fault.Failure(fault.New(fault.Denied, "not UP"))
	check(t, s.SendMsg(&curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_HeartbeatFailure{HeartbeatFailure: refusal}}))
	if err := next(t, done); Reason(err) != fault.Denied || !cache.Synced() {
		t.Errorf("got %v, and the cache is synced: %t", err, cache.Synced())
	}

	// The reply to one that was given up must not pass for the next one's.
	ctx, giveUp := context.WithCancel(patient(t))
	done = beat(ctx)
	giveUp()
	if err := next(t, done); status.Code(err) != codes.Canceled {
		t.Errorf("got %v", err)
	}
	if check(t, heartbeat(patient(t), c)); f.calls.Load() != 1 {
		t.Errorf("%d unary calls, want 1", f.calls.Load())
	}
}

func TestAnOlderMemberGetsAWatchAndUnaryHeartbeats(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	cache := runCarryingCache(t, c)
	next(t, f.streams).end <- status.Error(codes.Unimplemented, "unknown method")
	check(t, next(t, f.streams).SendMsg(backlogSent))
	check(t, cache.WaitSynced(patient(t)))
	if check(t, heartbeat(patient(t), c)); f.calls.Load() != 1 {
		t.Errorf("%d unary calls, want 1", f.calls.Load())
	}
}

func TestAHeartbeatThatIsDueStandsInForAProbe(t *testing.T) {
	now := time.Now()
	for interval, want := range map[time.Duration]time.Duration{
		time.Second: nodePolicy.streamQuiet, 15 * time.Second: 17 * time.Second, time.Hour: nodePolicy.streamQuiet,
	} {
		l := &conn{client: &Client{policy: nodePolicy}, streams: 1, heard: now, listed: now, nextBeat: now.Add(interval)}
		if got := l.nextCheck(now).Sub(now); got != want {
			t.Errorf("with heartbeats every %v the probe comes after %v, want %v", interval, got, want)
		}
	}
}
