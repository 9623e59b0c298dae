package agent

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/curator/agent/internal/facts"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/internal/receipt"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// factsHookInterval bounds the writes that a hook whose output always differs can cause.
	factsHookInterval = 15 * time.Minute
	factsHookTimeout  = 30 * time.Second
	// firstFactsWait is how long the first heartbeat waits for the facts, so that a HEALTHY node usually has them.
	firstFactsWait = 2 * time.Second
)

// factsProgress tracks the facts, which the node's record does not show.
type factsProgress struct {
	// reading has the result of the look at the machine that is under way. That is the work of another goroutine, since
	// a hook or a failing disk can take long.
	reading chan *curatorv1.Facts
	read    time.Time
	reader  factsReader

	current, sent *curatorv1.Facts
	// stored is the node's facts_time that goes with sent. While awaited is set, it is still the time from before.
	stored  *timestamppb.Timestamp
	awaited bool
	// due asks for a check that facts_time is still that. If not, as after a restore, the facts are sent again.
	due   bool
	retry retry
}

// checkFacts looks at the machine once in each recheckInterval, and finds out whether the cluster still has what was sent.
func (s *session) checkFacts(ctx context.Context, n *curatorv1.Node) {
	p := &s.published.facts
	s.refreshFacts(ctx, n)
	if p.awaited && !proto.Equal(n.GetFactsTime(), p.stored) {
		p.stored, p.awaited = n.GetFactsTime(), false
	}
	if p.due && (p.stored == nil || !proto.Equal(n.GetFactsTime(), p.stored)) {
		p.sent = nil
	}
	p.due = false
}

// unsent returns the facts if the cluster lacks them, and otherwise nil.
func (p *factsProgress) unsent() *curatorv1.Facts {
	if proto.Equal(p.current, p.sent) {
		return nil
	}
	return p.current
}

// noteSent takes the record from before the facts were sent.
func (p *factsProgress) noteSent(n *curatorv1.Node) {
	// The first facts after a restart are usually the stored ones, and then no new facts_time follows.
	p.awaited = p.sent != nil || n.GetFactsTime() == nil
	p.sent, p.stored = p.current, n.GetFactsTime()
}

func (s *session) publishFacts(ctx context.Context, n *curatorv1.Node) {
	p := &s.published.facts
	if p.unsent() == nil {
		return
	}
	s.try(ctx, &p.retry, "cannot report the facts", func(ctx context.Context) error {
		_, err := s.api(s.conn).UpdateFacts(ctx, &curatorv1.UpdateFactsRequest{Facts: p.current, RunId: s.runID, Hardware: s.hardware})
		if err != nil && status.Code(err) != codes.Unimplemented {
			return err
		}
		p.noteSent(n)
		return nil
	})
}

func (s *session) refreshFacts(ctx context.Context, n *curatorv1.Node) {
	p := &s.published.facts
	if p.reading == nil && time.Since(p.read) >= recheckInterval {
		reading, first := make(chan *curatorv1.Facts, 1), p.read.IsZero()
		p.reading, p.read = reading, time.Now()
		s.workers.Go(func() {
			reading <- p.reader.read(ctx, s.agent, n)
			signal(s.wake)
		})
		if first {
			select {
			case p.current = <-reading:
				p.reading = nil
			case <-time.After(firstFactsWait):
			}
		}
	}
	select {
	case read := <-p.reading:
		if p.reading = nil; read != nil {
			p.current = read
		}
	default:
	}
	if p.reading == nil {
		s.sleep = min(s.sleep, recheckInterval-time.Since(p.read))
	}
}

// factsReader is what one look at the machine passes on to the next.
type factsReader struct {
	bootTime   *timestamppb.Timestamp
	site       *structpb.Struct
	siteRead   time.Time
	diskErrors retry // only for its log
}

// read returns nil if it cannot tell which disks there are.
func (r *factsReader) read(ctx context.Context, a *agent, n *curatorv1.Node) *curatorv1.Facts {
	f, err := facts.ReadShared(a.host())
	if err != nil {
		r.diskErrors.failed(a.log, "cannot read the facts", err)
		return nil
	}
	if r.bootTime == nil { // the kernel's moves with every correction of the clock
		r.bootTime = f.GetBootTime()
	}
	if time.Since(r.siteRead) >= factsHookInterval {
		r.siteRead = time.Now()
		if site, err := a.runFactsHook(ctx, n); err == nil {
			r.site = site
		} else if ctx.Err() == nil {
			a.log.Warn("the facts hook failed, so the site's values stay as they were", "error", err)
		}
	}
	f.BootTime, f.Site, f.ErasePlan = r.bootTime, r.site, a.erasePlan(ctx)
	if err := receipt.CheckFacts(f); err != nil && f.Site != nil {
		// Without the disks, a decommission could not tell that one is gone.
		a.log.Warn("the facts have no room for the site's values, so they are left out", "error", err)
		f.Site, r.site = nil, nil
	}
	return f
}

func (a *agent) runFactsHook(ctx context.Context, n *curatorv1.Node) (*structpb.Struct, error) {
	runner := a.hookRunner()
	if _, err := runner.Find(hooks.Facts); errors.Is(err, hooks.ErrNoHook) {
		return nil, nil //nolint:nilnil // no hook, no values
	}
	var output []byte
	err := within(ctx, factsHookTimeout, func(ctx context.Context) (err error) {
		output, err = runner.Output(ctx, hooks.Facts, nodeJSON(n), a.hookEnv(n), facts.MaxHookOutput)
		return err
	})
	if err != nil {
		return nil, err
	}
	return facts.ParseSite(output)
}
