package robustness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// prepareRemoval has the fault strike while a member is removed. Its successor joins afterwards.
func (r *run) prepareRemoval(random *rand.Rand, m *member) job {
	var awaitRemoval func()
	id := r.idOf(m)
	return job{
		launch: func() {
			awaitRemoval = r.startRemoval(m, id)
			sleep(r.ctx, upTo(random, 60*time.Millisecond))
		},
		finish: func() {
			awaitRemoval()
			r.setPace(idle)
			r.replaceRemoved(m, id)
			m.start()
			r.awaitJoin()
		},
	}
}

// prepareJoin removes a member, running or dead, and has the fault strike while its successor joins.
func (r *run) prepareJoin(random *rand.Rand, m *member) job {
	r.setPace(idle)
	id, revive := r.idOf(m), func() {}
	if random.IntN(2) == 0 {
		revive = r.strike(killed, m)
	}
	r.startRemoval(m, id)()
	revive()
	r.replaceRemoved(m, id)
	return job{
		launch: func() {
			lines := m.readLog().etcdLines
			m.start()
			r.until(m.name+" to listen", func(ctx context.Context) error {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.listen)
				if err != nil {
					return err
				}
				return conn.Close()
			})
			// etcd puts a new member off for seconds after a fault, and most faults should come later than that.
			if !*external && random.IntN(3) > 0 {
				r.until(m.name+" to start its etcd", func(context.Context) error {
					if m.readLog().etcdLines == lines {
						return errors.New("its log has nothing from etcd")
					}
					return nil
				})
			}
			r.setPace(normal)
			sleep(r.ctx, upTo(random, pick(random, []time.Duration{50 * time.Millisecond, 500 * time.Millisecond})))
		},
		finish: r.awaitJoin,
	}
}

func (r *run) idOf(m *member) string {
	n, err := r.getNode(m.name)
	r.must(err)
	return n.GetId()
}

func (r *run) startRemoval(m *member, id string) (await func()) {
	m.leaving.Store(true)
	return r.background("the removal of "+m.name, func() error {
		return r.retry(func(ctx context.Context) error {
			role := []curatorv1.Role{curatorv1.Role_ROLE_CONSENSUS_MEMBER}
			_, err := r.admin.Management().UpdateNodeRoles(ctx, &curatorv1.UpdateNodeRolesRequest{Id: id, Remove: role})
			return err
		}, fault.WrongState) // the others may be no quorum just now
	})
}

// replaceRemoved waits for a removed member to exit, and readies its host to join anew.
func (r *run) replaceRemoved(m *member, id string) {
	r.until(m.name+" to leave", func(ctx context.Context) error {
		seen := departure{id: id, running: m.running()}
		info, err := r.admin.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
		if err != nil {
			return err
		}
		log, err := os.ReadFile(m.logPath)
		r.must(err)
		seen.members, seen.lastWords = info.GetMembers(), string(log[m.process.logStart:])
		if err := seen.check(); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		return nil
	})
	m.leaving.Store(false)
	r.must(errors.Join(r.deleteNode(id), os.RemoveAll(m.dataDir())))
	if m.disk != nil {
		r.must(atomicfile.SyncDir(m.root))
	}
	m.ticket = r.newTicket(curatorv1.Role_ROLE_CONSENSUS_MEMBER)
}

func (r *run) awaitJoin() {
	r.setPace(idle)
	r.awaitHealthy()
	r.awaitHeartbeats()
	r.tally["members replaced"]++
}
