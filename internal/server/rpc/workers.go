package rpc

import (
	"context"
	"sync/atomic"

	"github.com/nodecurator/nodecurator/internal/changestream"
)

// maxIdleWorkers is enough for two streams of changes at full speed.
const maxIdleWorkers = 2 * changestream.Window

// workers runs each job at once. It keeps goroutines for later jobs, since a new one must grow its stack again.
type workers struct {
	// life ends the idle ones.
	life context.Context
	jobs chan func()
	idle atomic.Int32
}

func newWorkers(life context.Context) *workers { return &workers{life: life, jobs: make(chan func())} }

func (w *workers) run(job func()) {
	select {
	case w.jobs <- job:
	default:
		go w.work(job)
	}
}

func (w *workers) work(job func()) {
	for job != nil {
		job()
		job = w.next()
	}
}

func (w *workers) next() func() {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case job := <-w.jobs:
		return job
	case <-w.life.Done():
		return nil
	}
}
