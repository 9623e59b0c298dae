package rpc

import (
	"runtime"
	"sync/atomic"
)

const (
	// gateWidth agents go on in each round of Go's run queue while the gate holds others back.
	gateWidth = 16
	// With slowGate agents held back, the member is not hearing everyone in time.
	slowGate = 1000
)

// gate holds agents back, in the order of their arrival, while Go's run queue is long. That queue has no priorities, and
// each step of raft or of a user's call waits for all of it. So a burst from the fleet must wait elsewhere.
type gate struct {
	backlog func() int
	passing chan struct{}
	held    atomic.Int32
}

func newGate(backlog func() int) *gate {
	return &gate{backlog: backlog, passing: make(chan struct{}, gateWidth)}
}

// pass returns when an agent's connection may act on what it has read.
func (g *gate) pass() {
	if g.held.Load() == 0 && g.backlog() < heavyBacklog {
		return
	}
	g.held.Add(1)
	g.passing <- struct{}{}
	runtime.Gosched()
	<-g.passing
	g.held.Add(-1)
}

// backlogWithHeld is what the backlog would be without the gate.
func (g *gate) backlogWithHeld() int { return g.backlog() + int(g.held.Load())/runtime.GOMAXPROCS(0) }

func (g *gate) behind() bool { return g.held.Load() >= slowGate }
