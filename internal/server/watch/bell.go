package watch

import (
	"sync"
	"time"
)

const (
	// messageCost is roughly the processor time of one message to one watcher, however many nodes it holds.
	messageCost = 30 * time.Microsecond
	maxHold     = 250 * time.Millisecond
)

// bell wakes many watchers at once. A lone change wakes them straight away. In a burst it holds back for as long as a
// round of messages would take, so that each message carries many nodes and the writer is not crowded out.
type bell struct {
	mu      sync.Mutex
	waiting chan struct{}
	rung    time.Time
	holding bool
}

// next returns a channel that is closed soon after the next call of ring.
func (b *bell) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

// ring announces a commit of so many changes to so many watchers.
func (b *bell) ring(changes, watchers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	round := min(time.Duration(watchers)*messageCost, maxHold)
	switch {
	case b.holding || b.waiting == nil:
	case round < time.Millisecond || changes == 1 && time.Since(b.rung) > round/4:
		b.wake()
	default:
		b.holding = true
		time.AfterFunc(round, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.wake()
		})
	}
}

func (b *bell) wake() {
	close(b.waiting)
	b.waiting, b.rung, b.holding = nil, time.Now(), false
}
