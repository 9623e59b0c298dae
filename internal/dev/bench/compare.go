package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The systems that [Compare] measures.
const (
	SystemKube     = "kube"
	SystemFloor    = "floor"
	SystemBaseline = "baseline"
	SystemCurator  = "curator"
	SystemExternal = "external"
	SystemThree    = "three"
)

// Systems returns the names that [Options.Systems] takes, in the order of the table.
func Systems() []string {
	return []string{SystemKube, SystemFloor, SystemBaseline, SystemCurator, SystemExternal, SystemThree}
}

var systemTitles = map[string]string{
	SystemKube: "kube-apiserver", SystemFloor: "Floor", SystemBaseline: "Baseline", SystemCurator: "Curator",
	SystemExternal: "Curator, external etcd", SystemThree: "Curator, three members",
}

// comparison has the results so far.
type comparison struct {
	*Options
	results map[cell]*result
}

type cell struct{ system, row string }

// Compare gives each system the same work in turn, and prints a table. If a system fails, it goes on with the rest.
func Compare(ctx context.Context, o Options) error {
	spareCollector()
	c, began := &comparison{Options: &o, results: map[cell]*result{}}, time.Now()
	c.Systems = slices.DeleteFunc(Systems(), func(name string) bool { return !slices.Contains(o.Systems, name) })
	var failures error
	for _, system := range c.Systems {
		if ctx.Err() == nil {
			failures = errors.Join(failures, c.runSystem(ctx, system))
		}
	}
	return errors.Join(failures, o.print(began, c.report()))
}

func (c *comparison) runSystem(ctx context.Context, system string) error {
	if system == SystemFloor {
		return errors.Join(
			c.runRows(ctx, system, func(r row) bool { return r.keysPerTxn > 0 }, c.etcdFloor),
			c.runRows(ctx, system, func(r row) bool { return r.grpcFloor }, usualRows(startGRPCFloor)))
	}
	start := startKube
	if system != SystemKube {
		start = func(ctx context.Context, s *site) (*target, error) {
			members := 1
			if system == SystemThree {
				members = 3
			}
			if system == SystemBaseline {
				s.program = c.Baseline
			}
			started, err := startLoaded(ctx, s, members, system == SystemExternal)
			if err != nil {
				return nil, err
			}
			return started.target, nil
		}
	}
	return c.runRows(ctx, system, func(r row) bool { return !r.onStream || system != SystemKube && system != SystemBaseline }, usualRows(start))
}

// A starter starts a system, and returns how to measure a row on it.
type (
	starter func(context.Context, *site) (runner, error)
	runner  func(context.Context, row) (*result, error)
)

func usualRows(start func(context.Context, *site) (*target, error)) starter {
	return func(ctx context.Context, s *site) (runner, error) {
		t, err := start(ctx, s)
		return func(ctx context.Context, r row) (*result, error) { return r.run(ctx, t, r) }, err
	}
}

func (c *comparison) etcdFloor(ctx context.Context, s *site) (runner, error) {
	address, pid, err := s.serve(ctx, childEtcd)
	s.pids = func() []int { return []int{pid} }
	t := &target{site: s, fleet: newFleet(1, false)}
	return func(ctx context.Context, r row) (*result, error) {
		return s.measure(r.name, r.unit, func(part size) (sample, error) { return t.commit(ctx, address, r.keysPerTxn, part.time(c.Duration)) })
	}, err
}

func (c *comparison) runRows(ctx context.Context, system string, applies func(row) bool, start starter) error {
	rows := slices.DeleteFunc(c.rows(), func(r row) bool { return !c.wants(r.name) || !applies(r) })
	if len(rows) == 0 {
		return nil
	}
	slices.SortFunc(rows, func(a, b row) int { return slices.Index(runOrder, a.name) - slices.Index(runOrder, b.name) })
	return c.withSite(ctx, system, time.Duration(len(rows))*c.stepLimit(), func(ctx context.Context, s *site) error {
		c.logf("%s: starting", system)
		run, err := start(ctx, s)
		if err != nil {
			return err
		}
		for _, r := range rows {
			got, err := run(ctx, r)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			c.results[cell{system, r.name}] = got
		}
		return nil
	})
}
