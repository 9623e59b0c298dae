package bench

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// greedyCalls is four times what one identity may have under way.
	greedyCalls       = 2048
	greedyConnections = 8
)

type overloadResult struct {
	accepted, refused atomic.Int64
	// alone and crowded have the seconds that each of the other user's writes took.
	alone, crowded []float64
	before, after  proc.Usage
}

func (o *ScaleOptions) runOverload(ctx context.Context, p *page) error {
	var r overloadResult
	length := time.Duration(o.Runs) * o.Duration
	if err := o.withSite(ctx, "overload", o.stepLimit(), func(ctx context.Context, s *site) error { return r.measure(ctx, s, length) }); err != nil {
		return err
	}
	p.textf("### Overload\n\nFor %v one user keeps %s writes under way and never backs off, while another writes every 10 ms. "+
		"The server's anonymous memory goes from %s to %s.", length, count(greedyCalls), mebibytes(r.before.Anonymous), mebibytes(r.after.Anonymous))
	p.targets()
	p.target("The greedy user is refused with `ResourceExhausted`", r.refused.Load() > 0, "%s refused, %s written",
		count(int(r.refused.Load())), count(int(r.accepted.Load())))
	p.target("Each of the other's calls answers, within 1 s", slices.Max(r.crowded) <= 1, "of %s, the median took %s and the slowest %s; alone, the median is %s",
		count(len(r.crowded)), seconds(median(r.crowded)), seconds(slices.Max(r.crowded)), seconds(median(r.alone)))
	return nil
}

func (r *overloadResult) measure(ctx context.Context, s *site, length time.Duration) error {
	c, err := startLoaded(ctx, s, 1, false)
	if err != nil {
		return err
	}
	// Curator's client would hide refusals by trying again, so both users do without it.
	greedy, err := c.dialUser(ctx, "greedy", greedyConnections)
	if err != nil {
		return err
	}
	other, err := c.dialUser(ctx, "oncall", 1)
	if err != nil {
		return err
	}
	timeWrites := func(ctx context.Context, d time.Duration, took *[]float64) error {
		_, err := repeatFor(ctx, 1, d, func(ctx context.Context, _ int) error {
			began := time.Now()
			if err := c.write(ctx, other[0], 0); err != nil {
				return err
			}
			*took = append(*took, time.Since(began).Seconds())
			return pause(ctx, 10*time.Millisecond)
		})
		return err
	}
	if err := timeWrites(ctx, warmUp.time(s.Duration), &r.alone); err != nil {
		return err
	}
	if r.before, err = s.usage(); err != nil {
		return err
	}
	err = s.profile("writes", func() error {
		return each(ctx, 2, 2, func(ctx context.Context, user int) error {
			if user == 0 {
				return timeWrites(ctx, length, &r.crowded)
			}
			_, err := repeatFor(ctx, greedyCalls, length, func(ctx context.Context, i int) error {
				return r.count(c.write(ctx, greedy[i%len(greedy)], rand.N(s.Nodes)))
			})
			return err
		})
	})
	if err != nil {
		return err
	}
	if r.after, err = s.usage(); err != nil {
		return err
	}
	return c.verify(ctx) // a refusal has changed nothing
}

func (r *overloadResult) count(err error) error {
	switch status.Code(err) {
	case codes.OK:
		r.accepted.Add(1)
	case codes.ResourceExhausted:
		r.refused.Add(1)
	default:
		return err
	}
	return nil
}

// dialUser adds an operator, and returns n bare connections of theirs.
func (c *cluster) dialUser(ctx context.Context, name string, n int) ([]conn, error) {
	key := identity.NewKey()
	reply, err := c.admin.Management().AddUser(ctx, &curatorv1.AddUserRequest{Name: name, Role: curatorv1.UserRole_USER_ROLE_OPERATOR, PublicKey: key.Public()})
	if err != nil {
		return nil, err
	}
	ca, err := identity.ParseCertificate([]byte(c.config.CA))
	if err != nil {
		return nil, err
	}
	settings, err := identity.ClientTLS(identity.FingerprintOf(ca), []byte(reply.GetCertificatePem()), key.PEM())
	if err != nil {
		return nil, err
	}
	clients := make([]conn, n)
	for i := range clients {
		bare, err := dialBare(c.members[0].endpoint, settings)
		if err != nil {
			return nil, err
		}
		clients[i] = newCuratorConn(c.fleet, bare)
		c.atEnd(clients[i].close)
	}
	return clients, nil
}
