package rpc

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	grpcpeer "google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

func TestTheGateLetsOtherWorkOvertakeABurstOfAgents(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const agents = 2 * slowGate
	var backlog, passed atomic.Int32
	g := newGate(func() int { return int(backlog.Load()) })
	for range gateWidth {
		g.passing <- struct{}{} // which shuts it
	}
	g.pass()

	backlog.Store(heavyBacklog)
	var burst sync.WaitGroup
	for range agents {
		burst.Go(func() {
			g.pass()
			passed.Add(1)
		})
	}
	for g.held.Load() < agents {
		runtime.Gosched()
	}
	backlog.Store(0)
	if !g.behind() || g.backlogWithHeld() != agents {
		t.Errorf("with all held back, behind is %v and the backlog %d", g.behind(), g.backlogWithHeld())
	}
	for range gateWidth {
		<-g.passing
	}
	for range 10 { // the steps of a user's call
		runtime.Gosched()
	}
	if ahead := passed.Load(); ahead > agents/2 {
		t.Errorf("%d of %d agents went first", ahead, agents)
	}
	burst.Wait()
	if g.behind() {
		t.Error("it is still behind")
	}
}

func TestAUserThatLookedLikeAnAgentLeavesTheGateAfterItsHandshake(t *testing.T) {
	i, ctx := leaderWithOperator(t)
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	defer inner.Close()
	dialled, err := net.Dial("tcp", inner.Addr().String())
	st.Must(t, err)
	defer dialled.Close()
	accepted, err := connlimit.Listen(inner, 1000).Accept()
	st.Must(t, err)
	defer accepted.Close()

	c := &caller{Conn: accepted.(*connlimit.Conn), gate: newGate(idle)}
	user, _ := grpcpeer.FromContext(ctx)
	st.Must(t, (&handshaker{config: i.Config}).keep(c, user.AuthInfo))
	if c.gate != nil {
		t.Error("it would wait among the agents for as long as it is connected")
	}
}
