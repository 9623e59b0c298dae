package robustness

import (
	"flag"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

var stormSize = flag.Int("storm", 300, "how many machines enrol at once in a storm, beside half as many silent connections")

// prepareStorm has many machines connect and enrol at one moment, while other connections say nothing. Each machine
// must end up with the one record that it was told of. alone says that no other fault comes with the storm.
func (r *run) prepareStorm(random *rand.Rand, purpose string, alone bool) job {
	c, terms := crowd{Ticket: r.nodeTicket, Purpose: purpose, Size: *stormSize}, r.countTerms()
	for _, m := range r.members {
		c.Addresses = append(c.Addresses, m.listen)
	}
	var ids []string
	var await func()
	return job{
		launch: func() {
			await = r.background("the enrolments of "+purpose, func() (err error) {
				ids, err = c.spawn(r.ctx)
				return err
			})
			sleep(r.ctx, upTo(random, time.Second))
		},
		finish: func() {
			await()
			r.tally["enrolments in storms"] += len(ids)
			if alone {
				// Other programs can starve a leader too, so this is counted and is no failure.
				r.tally["terms lost to a storm alone"] += r.countTerms() - terms
			}
			told := map[string]string{}
			for i, id := range ids {
				told[id] = c.name(i)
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

func (c *cluster) countTerms() (terms int) {
	for _, m := range c.members {
		terms += m.readLog().terms
	}
	return terms
}
