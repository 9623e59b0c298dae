package rpc

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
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
