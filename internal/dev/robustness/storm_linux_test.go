package robustness

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var stormSize = flag.Int("storm", 500, "how many machines enrol at once in a storm, beside half as many silent connections")

// prepareStorm has many machines connect and enrol at one moment, while other connections say nothing. Each machine
// must end up with the one record that it was told of. alone says that no other fault comes with the storm.
func (r *run) prepareStorm(random *rand.Rand, purpose string, alone bool) job {
	ids, terms := make([]string, *stormSize), r.countTerms()
	nameOf := func(i int) string { return fmt.Sprint(purpose, "-", i) }
	// Every connection stays open until the storm has passed.
	passed, end := context.WithCancel(r.ctx)
	var await func()
	return job{
		launch: func() {
			for range *stormSize / 2 {
				conn, err := new(net.Dialer).DialContext(r.ctx, "tcp", pick(random, r.members).listen)
				r.must(err)
				context.AfterFunc(passed, func() { _ = conn.Close() })
			}
			await = r.background("the enrolments of "+purpose, func() error {
				var machines errgroup.Group
				for i := range ids {
					machines.Go(func() (err error) {
						ids[i], err = r.enrol(passed, nameOf(i), purpose)
						return err
					})
				}
				return machines.Wait()
			})
			sleep(r.ctx, upTo(random, time.Second))
		},
		finish: func() {
			await()
			end()
			r.tally["enrolments in storms"] += len(ids)
			if alone {
				// Other programs can starve a leader too, so this is counted and is no failure.
				r.tally["terms lost to a storm alone"] += r.countTerms() - terms
			}
			told := map[string]string{}
			for i, id := range ids {
				told[id] = nameOf(i)
			}
			r.must(checkEnrolments(told, r.list(purposeKey+"="+purpose)))
			r.background("the deletions of "+purpose, func() error {
				var deletions errgroup.Group
				deletions.SetLimit(100)
				for _, id := range ids {
					deletions.Go(func() error { return r.deleteNode(id) })
				}
				return deletions.Wait()
			})()
		},
	}
}

// enrol registers a new key on a connection of its own, which lasts as long as ctx.
func (r *run) enrol(ctx context.Context, name, purpose string) (id string, err error) {
	conn, err := client.DialTicket(r.nodeTicket, identity.NewKey().PEM())
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = r.retry(func(ctx context.Context) error {
		labels := []*curatorv1.Label{{Key: purposeKey, Value: purpose}}
		reply, err := conn.Curator().Register(ctx, &curatorv1.RegisterRequest{Ticket: r.nodeTicket, Name: name, Labels: labels})
		id = reply.GetNode().GetId()
		return err
	})
	return id, err
}

func (c *cluster) countTerms() (terms int) {
	for _, m := range c.members {
		terms += m.readLog().terms
	}
	return terms
}
