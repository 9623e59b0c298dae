package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
)

// result is the runs of one row on one system.
type result struct {
	values []float64
	// serverCPU and clientCPU are seconds for each operation.
	serverCPU, clientCPU float64
	// after is read when the last run has ended.
	after proc.Usage
}

func (r *result) median() float64 { return median(r.values) }

func (r *result) spread(u unit) string {
	return fmt.Sprintf("%s to %s", u(slices.Min(r.values)), u(slices.Max(r.values)))
}

// size says how much of its work a run does: all, or a part to warm up.
type size float64

const (
	warmUp size = 0.25
	full   size = 1
)

func (s size) of(n int) int { return max(1, int(float64(n)*float64(s))) }

func (s size) time(d time.Duration) time.Duration { return time.Duration(float64(d) * float64(s)) }

// measure warms up, and then makes the runs.
func (s *site) measure(name string, u unit, run func(size) (sample, error)) (*result, error) {
	if _, err := run(warmUp); err != nil {
		return nil, err
	}
	r, ops := &result{}, 0
	err := s.profile(name, func() error {
		for i := range s.Runs {
			runtime.GC()
			var got sample
			cpu, err := cpuOf(func() (err error) {
				got, err = run(full)
				return err
			}, s.pids(), []int{os.Getpid()})
			if err != nil {
				return err
			}
			r.values, ops = append(r.values, got.value), ops+got.ops
			r.serverCPU, r.clientCPU = r.serverCPU+cpu[0], r.clientCPU+cpu[1]
			s.logf("%s: %s, run %d: %s", s.name, name, i+1, u(got.value))
		}
		var err error
		r.after, err = s.usage()
		return err
	})
	if err != nil {
		return nil, err
	}
	r.serverCPU, r.clientCPU = r.serverCPU/float64(ops), r.clientCPU/float64(ops)
	return r, nil
}

// cpuOf returns the CPU seconds that each group of processes uses while work runs.
func cpuOf(work func() error, groups ...[]int) ([]float64, error) {
	cpu := make([]float64, len(groups))
	add := func(sign float64) error {
		for i, pids := range groups {
			used, err := proc.Read(pids...)
			if err != nil {
				return err
			}
			cpu[i] += sign * used.CPU.Seconds()
		}
		return nil
	}
	if err := add(-1); err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}
	return cpu, add(1)
}

// measureRate has n clients repeat an operation, and then checks the fleet.
func (t *target) measureRate(ctx context.Context, name string, n int, op func([]conn) func(context.Context, int) error) (r *result, err error) {
	err = t.withClients(ctx, n, func(clients []conn) error {
		r, err = t.measure(name, perSecond, func(s size) (sample, error) { return repeatFor(ctx, n, s.time(t.Duration), op(clients)) })
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, t.verify(ctx)
}
