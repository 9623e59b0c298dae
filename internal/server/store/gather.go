package store

import "time"

const (
	// maxGather is the most that a write waits for others to share its commit.
	maxGather = 2 * time.Millisecond
	// A crowd of which nobody has come back within crowdLife has gone.
	crowdLife = 10 * maxGather
)

// gatherer keeps the batches of many concurrent writers from getting small. A commit has a fixed cost of many writes, and
// callers that were answered together come back one by one. A lone writer waits once at most, just after a crowd.
type gatherer struct {
	// crowd is the most writes that have lately been under way at once.
	crowd int
	// noted is when the last commit ended.
	noted time.Time
}

// note takes in how many writes were committed or waiting at the end of a commit.
func (g *gatherer) note(underWay int) { g.crowd, g.noted = max(underWay, g.crowd*15/16), time.Now() }

// wait returns once half of the crowd is queued, so that the other half can be on its way during the commit.
func (g *gatherer) wait(queued func() int, wake <-chan struct{}) {
	if time.Since(g.noted) > crowdLife {
		g.crowd = 0
	}
	if queued() >= g.crowd/2 {
		return
	}
	timer := time.NewTimer(maxGather)
	defer timer.Stop()
	for queued() < g.crowd/2 {
		select {
		case <-wake:
		case <-timer.C:
			g.crowd = queued() // the others have gone
		}
	}
}
