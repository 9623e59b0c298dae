package robustness

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// orders is what an operator does with one machine, besides asking for its decommission.
type orders struct {
	// rotate and hold come before the request. cancel comes after it, and before the hold is released.
	rotate, hold, force, cancel bool
	// The operator waits before the request, and after it.
	before, after time.Duration
}

func drawOrders(random *rand.Rand) orders {
	o := orders{rotate: random.IntN(4) == 0, hold: random.IntN(3) == 0, cancel: random.IntN(2) == 0, before: upTo(random, 600*time.Millisecond)}
	if o.hold {
		o.after = upTo(random, time.Second)
	} else {
		// The cancel races the agent.
		o.force, o.after = random.IntN(3) == 0, upTo(random, pick(random, []time.Duration{time.Millisecond, 20 * time.Millisecond}))
	}
	return o
}

const operatorsHold = "drain"

// operate carries the orders out, whatever the faults, and keeps the journal.
func (m *machine) operate(o orders) error {
	api := m.admin.Management()
	awaitUp := func() error {
		return m.retry(func(context.Context) error {
			n, err := m.getNode(m.name)
			if err == nil && n.GetState() != up {
				return fault.New(fault.WrongState, "it has not enrolled yet")
			}
			return err
		}, fault.NotFound, fault.WrongState)
	}
	rotate := func() error {
		return m.retry(func(ctx context.Context) error {
			_, err := api.RequestKeyRotation(ctx, &curatorv1.RequestKeyRotationRequest{Id: m.name})
			return err
		})
	}
	isHeld := func(n *curatorv1.Node) bool { return nodeview.HasHold(n, operatorsHold) }
	placeHold := func() error {
		return m.change(isHeld, func(ctx context.Context, version uint64) error {
			_, err := api.HoldNode(ctx, &curatorv1.HoldNodeRequest{Id: m.name, ExpectedVersion: version, Hold: &curatorv1.Hold{Name: operatorsHold}})
			return err
		})
	}
	ask := func() error {
		return m.change(func(n *curatorv1.Node) bool { return n.GetState() != up }, func(ctx context.Context, version uint64) error {
			_, err := api.DecommissionNode(ctx, &curatorv1.DecommissionNodeRequest{Id: m.name, ExpectedVersion: version, Force: o.force})
			return err
		})
	}
	releaseHold := func() error {
		return m.change(func(n *curatorv1.Node) bool { return !isHeld(n) }, func(ctx context.Context, version uint64) error {
			_, err := api.ReleaseNode(ctx, &curatorv1.ReleaseNodeRequest{Id: m.name, ExpectedVersion: version, Hold: operatorsHold})
			return err
		})
	}
	note := func(e event) func() error { return func() error { return m.journal.note(e) } }
	pause := func(d time.Duration) func() error { return func() error { sleep(m.ctx, d); return nil } }

	for _, step := range []struct {
		wanted bool
		do     func() error
	}{
		{true, awaitUp}, {o.rotate, rotate}, {o.hold, placeHold}, {o.hold, note(onHold)},
		{true, pause(o.before)}, {true, note(requesting)}, {true, ask}, {true, pause(o.after)},
		{o.cancel, m.cancel}, {o.hold, note(releasing)}, {o.hold, releaseHold},
	} {
		if !step.wanted {
			continue
		}
		if err := step.do(); err != nil {
			return err
		}
	}
	return nil
}

// change makes conditional writes until the record is as wanted, so that none of them can land later.
func (m *machine) change(wanted func(*curatorv1.Node) bool, write func(ctx context.Context, version uint64) error) error {
	return m.retry(func(ctx context.Context) error {
		n, err := m.getNode(m.name)
		if err != nil || wanted(n) {
			return err
		}
		return write(ctx, n.GetVersion())
	}, fault.StaleVersion)
}

// cancel is not conditional, so only the cluster decides whether it is too late. No request follows that it could undo.
func (m *machine) cancel() error {
	err := m.retry(func(ctx context.Context) error {
		_, err := m.admin.Management().CancelDecommission(ctx, &curatorv1.CancelDecommissionRequest{Id: m.name})
		return err
	})
	switch {
	case err == nil:
		return m.journal.note(cancelled)
	case client.Reason(err) == fault.WrongState:
		return nil
	}
	return err
}
