package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// stalledSteps is how often memory is read during the writes.
const stalledSteps = 10

// stalledRuns has, for each run, the write rate and the anonymous memory before the writes and after each step.
type stalledRuns struct {
	rates  []float64
	memory [stalledSteps + 1][]float64
}

// late averages the second half, which evens out garbage collection.
func (r *stalledRuns) late() (mean float64) {
	half := r.memory[stalledSteps/2+1:]
	for _, runs := range half {
		mean += median(runs) / float64(len(half))
	}
	return mean
}

func (o *ScaleOptions) runStalled(ctx context.Context, p *page) error {
	var without, with stalledRuns
	for range o.Runs {
		for _, watchers := range []int{0, o.Stalled} {
			runs := &with
			if watchers == 0 {
				runs = &without
			}
			err := o.withSite(ctx, fmt.Sprint("stalled-", watchers), patience, func(ctx context.Context, s *site) error {
				c, err := startLoaded(ctx, s, 1, false)
				if err != nil {
					return err
				}
				return c.withStalled(ctx, watchers, func() error { return runs.add(ctx, c, o.StalledWrites) })
			})
			if err != nil {
				return err
			}
		}
	}
	p.textf("### Watchers that never read\n\n%s writes to %s nodes, each time on a new server. Half of the watchers stop during their sync, and half after it. "+
		"Memory is the anonymous part, and figures are medians of %d runs.", count(o.StalledWrites), count(o.Nodes), o.Runs)
	p.table("Watchers", "Writes", "Memory before", "After 20%", "40%", "60%", "80%", "All")
	for i, runs := range []*stalledRuns{&without, &with} {
		cells := []string{count(i * o.Stalled), perSecond(median(runs.rates))}
		for step := 0; step <= stalledSteps; step += 2 {
			cells = append(cells, mebibytes(median(runs.memory[step])))
		}
		p.row(cells...)
	}
	p.targets()
	p.target("The write rate keeps 90%", median(with.rates) >= 0.9*median(without.rates), "%s", percent(median(with.rates), median(without.rates)))
	p.target("Memory stays flat: over the second half, within 25% of that with no watcher", with.late() <= 1.25*without.late(),
		"%s against %s", mebibytes(with.late()), mebibytes(without.late()))
	return nil
}

func (r *stalledRuns) add(ctx context.Context, c *cluster, writes int) error {
	readMemory := func(step int) error {
		used, err := c.usage()
		r.memory[step] = append(r.memory[step], used.Anonymous)
		return err
	}
	return c.withClients(ctx, c.Writers, func(clients []conn) error {
		return c.profile("writes", func() error {
			began, err := time.Now(), readMemory(0)
			for step := 1; step <= stalledSteps && err == nil; step++ {
				if _, err = repeat(ctx, len(clients), patience, writes*step/stalledSteps-writes*(step-1)/stalledSteps, c.writeApart(clients)); err == nil {
					err = readMemory(step)
				}
			}
			if err == nil {
				r.rates = append(r.rates, rate(writes, time.Since(began)).value)
				c.logf("%s: %s", c.name, perSecond(r.rates[len(r.rates)-1]))
			}
			return err
		})
	})
}

// withStalled has n watchers stop reading while work runs. Then they read again, and must come up to date.
func (c *cluster) withStalled(ctx context.Context, n int, work func() error) error {
	var position string
	err := c.withClients(ctx, 1, func(clients []conn) (err error) {
		position, err = present(ctx, clients[0])
		return err
	})
	if err != nil {
		return err
	}
	return c.withClients(ctx, n, func(clients []conn) error {
		stalled, resume := make(chan struct{}, n), make(chan struct{})
		err := each(ctx, n+1, n+1, func(ctx context.Context, i int) error {
			if i == 0 {
				defer close(resume)
				for range n {
					select {
					case <-stalled:
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				return work()
			}
			from := ""
			if i%2 == 0 {
				from = position
			}
			return c.stall(ctx, clients[i-1], from, func() { stalled <- struct{}{}; <-resume })
		})
		if err != nil {
			return err
		}
		return c.verify(ctx)
	})
}

// stall calls wait at a watch's first event, and then reads until it has the latest version of each node that was
// written to.
func (c *cluster) stall(ctx context.Context, watcher conn, from string, wait func()) error {
	var behind *laggard
	wake := sync.OnceFunc(func() {
		wait()
		behind = c.fleet.laggard()
	})
	err := watcher.watch(ctx, from, func(got record) error { wake(); return behind.see(got) }, func(string) error { wake(); return nil })
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// laggard checks a watcher that is behind. It may skip versions, but must not go back.
type laggard struct {
	fleet    *fleet
	versions []uint64
	missing  int
}

func (f *fleet) laggard() *laggard {
	l := &laggard{fleet: f, versions: make([]uint64, len(f.names))}
	for node := range f.names {
		if _, version := f.last(node); version != 0 {
			l.missing++
		}
	}
	return l
}

// see returns errEnough once the watcher is up to date.
func (l *laggard) see(got record) error {
	node, err := l.fleet.number(got.name)
	if err != nil {
		return err
	}
	if got.version < l.versions[node] {
		return wrongf("a watcher got the version %d of %s after %d", got.version, got.name, l.versions[node])
	}
	_, latest := l.fleet.last(node)
	arrived := latest != 0 && got.version >= latest && l.versions[node] < latest
	l.versions[node] = got.version
	if !arrived {
		return nil
	}
	if err := l.fleet.check(node, got); err != nil {
		return err
	}
	l.missing--
	if l.missing == 0 {
		return errEnough
	}
	return nil
}
