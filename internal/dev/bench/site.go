package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
	"github.com/nodecurator/nodecurator/internal/freeport"
	"github.com/nodecurator/nodecurator/internal/wait"
)

// patience bounds each step of a measurement. Only a step that fails spends it.
const patience = 10 * time.Minute

// site is a folder and some processes, which all go when a measurement ends.
type site struct {
	*Options
	name, dir string
	// program is the curatord that members run.
	program string
	// fail ends the measurement.
	fail     context.CancelCauseFunc
	cleanups []func()
	// pids returns the processes that count as the server.
	pids func() []int
	// profiled has the address of each server that serves profiles.
	profiled []string
}

// stepLimit bounds the runs of one measurement together.
func (o *Options) stepLimit() time.Duration { return patience + time.Duration(o.Runs+1)*o.Duration }

// withSite gives use a context that ends after limit, or when a child dies.
func (o *Options) withSite(ctx context.Context, name string, limit time.Duration, use func(context.Context, *site) error) error {
	dir, err := os.MkdirTemp(o.Dir, "curator-bench-")
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	// Not a deadline, which gRPC would send and the server would time with every call.
	defer time.AfterFunc(limit, func() { fail(fmt.Errorf("no result within %v", limit)) }).Stop()
	s := &site{Options: o, name: name, dir: dir, program: o.Curatord, fail: fail}
	err = use(ctx, s)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	fail(nil)
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (s *site) atEnd(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) usage() (proc.Usage, error) { return proc.Read(s.pids()...) }

// reserve sets each address to a free one on loopback.
func (s *site) reserve(addresses ...*string) error {
	for _, address := range addresses {
		free, release, err := freeport.Reserve()
		if err != nil {
			return err
		}
		*address = free
		s.atEnd(release)
	}
	return nil
}

func (s *site) spawn(name, program string, args ...string) (*proc.Process, error) {
	p, err := proc.Start(s.path(name+".log"), s.fail, program, args...)
	if err == nil {
		s.atEnd(p.Kill)
	}
	return p, err
}

// serve starts a server of this program's own, and returns once it listens.
func (s *site) serve(ctx context.Context, kind string) (address string, pid int, err error) {
	if err := s.reserve(&address); err != nil {
		return "", 0, err
	}
	p, err := s.spawn(kind, s.Self, ChildCommand, kind, s.dir, address)
	if err != nil {
		return "", 0, err
	}
	return address, p.PID(), until(ctx, kind+" to listen", func(context.Context) error {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return socket.Close()
	})
}

// until polls until try succeeds.
func until(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if pause(ctx, 20*time.Millisecond) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

// each calls f for 0 to n-1, at most width at a time, and stops at the first error.
func each(ctx context.Context, n, width int, f func(ctx context.Context, i int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for i := 0; i < n && inner.Err() == nil; i++ {
		group.Go(func() error { return f(inner, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// pause sleeps, and returns why ctx ended if it has.
func pause(ctx context.Context, d time.Duration) error {
	wait.Sleep(ctx, d)
	return context.Cause(ctx)
}
