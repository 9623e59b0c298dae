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

// notifier wakes many watchers at once. A lone change wakes them straight away. In a burst it holds back for as long as one
// message to each would take, so that each message carries many nodes and the writer is not crowded out.
type notifier struct {
	mu       sync.Mutex
	waiting  chan struct{}
	notified time.Time
	holding  bool
}

// next returns a channel that is closed soon after the next call of notify.
func (b *notifier) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

// notify announces a commit of so many changes to so many watchers.
func (b *notifier) notify(changes, watchers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	hold := min(time.Duration(watchers)*messageCost, maxHold)
	switch {
	case b.holding || b.waiting == nil:
	case hold < time.Millisecond || changes == 1 && time.Since(b.notified) > hold/4:
		b.wake()
	default:
		b.holding = true
		time.AfterFunc(hold, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.wake()
		})
	}
}

func (b *notifier) wake() {
	close(b.waiting)
	b.waiting, b.notified, b.holding = nil, time.Now(), false
}
