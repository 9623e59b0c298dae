package robustness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// BenchmarkFailover takes the leader out, and reports the longest gap between acknowledged writes for a client that
// was on the leader and for one that was on a follower. Give it a count, such as -benchtime 20x.
func BenchmarkFailover(b *testing.B) {
	for _, blow := range blows(false) {
		b.Run(string(blow), func(b *testing.B) {
			c := newCluster(b, false)
			gaps := map[string][]time.Duration{}
			for b.Loop() {
				leader := c.awaitHealthy()
				writers := map[string]*gapWriter{"leader": c.startWriter(leader), "follower": c.startWriter(c.except(leader)[0])}
				sleep(c.ctx, time.Second) // lets the member that came back last settle in
				for _, w := range writers {
					w.measure()
				}
				undo := c.strike(blow, leader)
				for on, w := range writers {
					gaps[on] = append(gaps[on], w.measure())
					w.stop()
				}
				undo()
			}
			for on, list := range gaps {
				slices.Sort(list)
				b.ReportMetric(list[len(list)/2].Seconds(), "s-median-on-"+on)
				b.ReportMetric(list[len(list)-1].Seconds(), "s-worst-on-"+on)
			}
			b.ReportMetric(loadAverage(), "load-average")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// gapWriter writes without end through the real client. Its calls have no deadline, so the client must notice by
// itself that a member is gone.
type gapWriter struct {
	*cluster
	stop context.CancelFunc

	mu      sync.Mutex
	acked   int
	last    time.Time
	longest time.Duration
}

func (c *cluster) startWriter(on *member) *gapWriter {
	ctx, stop := context.WithCancel(c.ctx)
	w, conn := &gapWriter{cluster: c, stop: stop, last: time.Now()}, c.dial(on)
	c.tasks.Go(func() {
		defer conn.Close()
		for sleep(ctx, 5*time.Millisecond) {
			unique := []*curatorv1.Label{{Key: valueKey, Value: fmt.Sprint(time.Now().UnixNano())}}
			_, err := conn.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{Id: on.name, Upsert: unique})
			if err == nil {
				w.mu.Lock()
				w.acked, w.last, w.longest = w.acked+1, time.Now(), max(w.longest, time.Since(w.last))
				w.mu.Unlock()
			} else if ctx.Err() == nil && client.Reason(err) != fault.OutcomeUnknown {
				c.fail(fmt.Errorf("a write that began on %s: %w", on.name, err))
			}
		}
	})
	return w
}

// measure waits until writes flow, and returns the longest gap since it last returned.
func (w *gapWriter) measure() (longest time.Duration) {
	w.mu.Lock()
	w.acked = 0
	w.mu.Unlock()
	w.until("writes to flow", func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.acked < 20 {
			return errors.New("too few were acknowledged")
		}
		longest, w.longest = w.longest, 0
		return nil
	})
	return longest
}
