package watch

import (
	"sync"
	"time"
)

const (
	// messageCost is roughly the processor time of one message to one watcher, however many nodes it holds.
	messageCost = 30 * time.Microsecond
	// A burst that goes on is held back for at most maxHolds times as long as a short one, and never beyond maxHold.
	maxHolds = 8
	maxHold  = 250 * time.Millisecond
)

// notifier wakes many watchers at once. A lone change wakes them straight away. In a burst it holds back until the
// commits pause, so that each message carries many nodes and the writer is not crowded out.
type notifier struct {
	mu      sync.Mutex
	waiting chan struct{}
	// woke is when the watchers were last woken, and committed when the last commit came.
	woke, committed time.Time
	holding         bool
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

// notify announces a commit to so many watchers. lone says that it has one change, and that no other is known to follow.
func (b *notifier) notify(lone bool, watchers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.committed = time.Now()
	hold := min(time.Duration(watchers)*messageCost, maxHold) // what one message to each takes
	switch {
	case b.holding || b.waiting == nil:
	case hold < time.Millisecond || lone && time.Since(b.woke) > hold/4:
		b.wake()
	default:
		b.holding = true
		b.wakeAfterPause(hold/2, b.committed.Add(min(maxHolds*hold, maxHold)))
	}
}

// wakeAfterPause wakes the watchers once there has been no commit for pause, or else at the limit. It needs the lock.
func (b *notifier) wakeAfterPause(pause time.Duration, limit time.Time) {
	left := min(time.Until(b.committed.Add(pause)), time.Until(limit))
	if left <= 0 {
		b.wake()
		return
	}
	time.AfterFunc(left, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.wakeAfterPause(pause, limit)
	})
}

func (b *notifier) wake() {
	close(b.waiting)
	b.waiting, b.woke, b.holding = nil, time.Now(), false
}
