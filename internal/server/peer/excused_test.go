package peer

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

// relayTarget is a leader that gives each batch the same answer.
type relayTarget struct {
	peerv1.UnimplementedPeerServiceServer
	notesBusy bool
	err       error
	// toldBusy is what the last batch said.
	toldBusy atomic.Bool
}

func (l *relayTarget) RelayHeartbeats(_ context.Context, req *peerv1.RelayHeartbeatsRequest) (*peerv1.RelayHeartbeatsResponse, error) {
	l.toldBusy.Store(req.GetBusy())
	return &peerv1.RelayHeartbeatsResponse{NotedBusy: l.notesBusy && req.GetBusy()}, l.err
}

// linksTo returns those of a follower of leader.
func linksTo(t *testing.T, leader *relayTarget) *Links {
	ca, key := identity.NewCA("test"), identity.NewKey()
	serverTLS, err := identity.ServerTLS(ca, identity.NewKey())
	st.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(serverTLS)))
	peerv1.RegisterPeerServiceServer(server, leader)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	links := NewLinks("self", identity.PinnedTLS(ca.Fingerprint(), key.SelfSignedTLS()))
	links.leader = newLeaderTerm(consensus.Candidate{ID: "leader", Endpoint: listener.Addr().String()})
	t.Cleanup(func() { links.Reset(links.Leader().Endpoint) })
	return links
}

func TestAFollowerIsExcusedOnlyJustAfterTheLeaderHasNotedThatItIsBusy(t *testing.T) {
	s := st.Found(t, consensustest.Embedded(t))
	st.Run(t, s)
	for name, c := range map[string]struct {
		leader        *relayTarget
		busy, excused bool
	}{
		"a leader that notes it":     {&relayTarget{notesBusy: true}, true, true},
		"a follower that is idle":    {&relayTarget{notesBusy: true}, false, false},
		"a leader that is too old":   {&relayTarget{}, true, false},
		"a leader that fails a call": {&relayTarget{notesBusy: true, err: errors.New("no")}, true, false},
	} {
		r := NewRelay(linksTo(t, c.leader), s, nil, nil)
		if c.busy {
			r.NoteBusy()
		}
		if r.Excused() {
			t.Errorf("%s: it is excused before the leader has heard", name)
		}
		r.flush(t.Context(), time.Minute)
		if got := r.excused.Load() != nil; got != c.excused {
			t.Errorf("%s: excused is %v", name, got)
		}
	}

	r, lasts := NewRelay(nil, s, nil, nil), s.Cluster().HeartbeatTimeout()/excusedShare
	synctest.Test(t, func(t *testing.T) {
		r.excused.Store(new(time.Now()))
		time.Sleep(lasts - time.Millisecond)
		before := r.Excused()
		time.Sleep(time.Millisecond)
		if !before || r.Excused() {
			t.Errorf("excused is %v just before %v have passed, and %v then", before, lasts, r.Excused())
		}
	})
}

func TestAFollowerTellsTheLeaderOfAgentsThatGoByALongerTimeout(t *testing.T) {
	s := st.Found(t, consensustest.Embedded(t))
	st.Run(t, s)
	leader := &relayTarget{notesBusy: true}
	r := NewRelay(linksTo(t, leader), s, nil, nil)
	expect := func(when string, silence time.Duration, want bool) {
		t.Helper()
		r.noteAllowedSilence(silence)
		r.Beat("n", 1)
		r.flush(t.Context(), time.Minute)
		if got := leader.toldBusy.Load(); got != want || r.Excused() {
			t.Errorf("%s: told the leader busy=%v, and excused is %v", when, got, r.Excused())
		}
	}
	expect("at first", time.Hour, false)
	expect("with the same settings", time.Hour, false)
	expect("after a rise", 3*time.Hour, false)
	expect("after a fall", 2*time.Hour, true)
	expect("after another fall", time.Hour, true)
	r.heardBy = r.heardBy.Add(-time.Hour)
	expect("an hour later", time.Hour, true)
	r.heardBy = r.heardBy.Add(-time.Hour)
	expect("once the leader's own wait is enough", time.Hour, false)
}
