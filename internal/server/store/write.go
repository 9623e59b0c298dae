package store

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/nodecurator/nodecurator/internal/server/admission"
)

// Request says whom a write is for, and how to make it.
type Request struct {
	admission.Request
	// DryRun drops the change once it has been checked in full.
	DryRun bool
}

// TheCluster is the request for what the leader does by itself.
var TheCluster = Request{Request: admission.Request{Caller: admission.Caller{Kind: admission.Cluster}}}

// Change decides one atomic write, on all that is committed and all that is before it in its batch. If it returns
// an error, nothing of it is kept. It holds up every other write, so it does no I/O and uses no [Mirror]; and it may
// be called again, if its batch turns out to be full.
type Change func(*Tx) error

// Write makes one change, and returns once it is on disk on a quorum and in this member's mirror. A refusal or a
// change of nothing passes the fence too, so a deposed leader answers nothing from its stale records.
func (s *Store) Write(ctx context.Context, request Request, change Change) error {
	return s.WriteEach(ctx, request, []Change{change})[0]
}

// WriteEach is [Store.Write] for several changes, in order, each with an outcome of its own.
func (s *Store) WriteEach(ctx context.Context, request Request, changes []Change) []error {
	var done sync.WaitGroup
	done.Add(len(changes))
	waiting := make([]queued, len(changes))
	for i, change := range changes {
		waiting[i] = queued{ctx: ctx, request: &request, change: change, done: &done}
	}
	refusal := ErrNotLeader
	if w := s.writer.Load(); w != nil {
		refusal = w.enqueue(waiting)
	}
	if refusal == nil {
		done.Wait() // bounded by commitTimeout, and no change may run once its caller has gone on
	}
	errs := make([]error, len(waiting))
	for i := range waiting {
		errs[i] = cmp.Or(refusal, waiting[i].err)
	}
	return errs
}

// BulkWindow is how many changes of one caller should wait at a time, which is the most that another waits behind.
const BulkWindow = 500

// WriteAll makes any number of changes, [BulkWindow] at a time, and stops after the first window with a failure.
func (s *Store) WriteAll(ctx context.Context, request Request, changes []Change) error {
	for window := range slices.Chunk(changes, BulkWindow) {
		if err := cmp.Or(s.WriteEach(ctx, request, window)...); err != nil {
			return err
		}
	}
	return nil
}

// Apply is [Store.Write] for a change that has a result. With an error, the result is the zero value.
func Apply[Result any](ctx context.Context, s *Store, request Request, change func(*Tx) (Result, error)) (Result, error) {
	var result, none Result
	err := s.Write(ctx, request, func(tx *Tx) (err error) {
		result, err = change(tx)
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// ApplyEach is [Apply] for one change to each item, in order, each with a result and an outcome of its own.
func ApplyEach[Item, Result any](ctx context.Context, s *Store, request Request, items []Item, change func(*Tx, Item) (Result, error)) ([]Result, []error) {
	results, changes := make([]Result, len(items)), make([]Change, len(items))
	for i, item := range items {
		changes[i] = func(tx *Tx) (err error) {
			results[i], err = change(tx, item)
			return err
		}
	}
	errs := s.WriteEach(ctx, request, changes)
	for i, err := range errs {
		if err != nil {
			clear(results[i : i+1])
		}
	}
	return results, errs
}
