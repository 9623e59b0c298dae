package membership

import (
	"context"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Remove applies change, which takes the role or the record from the member with that id, if the cluster can do
// without it. Once it has succeeded, no quorum counts on that member any more, and it can be switched off.
func Remove[Result any](ctx context.Context, m *Manager, id string, request store.Request, change func(*store.Tx) (Result, error)) (Result, error) {
	var result Result
	request.QuorumChecked = true
	err := m.remove(ctx, id, request.DryRun, func() (err error) {
		result, err = store.Apply(ctx, m.store, request, change)
		return err
	})
	return result, err
}

func (m *Manager) remove(ctx context.Context, id string, dryRun bool, write func() error) error {
	return m.step(ctx, func(ctx context.Context, peers []consensus.Peer) error {
		if err := checkRemoval(m.probeAll(ctx, peers, removalProbe), id, m.etcd.Members != nil); err != nil {
			return err
		}
		if dryRun || m.etcd.Members == nil {
			return write()
		}
		if id == m.self {
			// A leader cannot see its own removal through, so the call goes on to its successor.
			if err := m.etcd.StepDown(ctx); err != nil {
				return fault.New(fault.NotServing, "the member to remove leads, and cannot hand over (%v); try again", err)
			}
			return store.ErrNotLeader
		}
		if err := write(); err != nil {
			return err
		}
		if _, err := m.reconcile(ctx); err != nil {
			return fault.New(fault.OutcomeUnknown, "the member has lost its role, but may still be in etcd (%v); "+
				"if it runs, leave it running until it exits by itself", err)
		}
		return nil
	})
}

func checkRemoval(members []*curatorv1.Member, id string, embedded bool) error {
	i := slices.IndexFunc(members, func(m *curatorv1.Member) bool { return m.NodeId == id })
	if i < 0 || !members[i].Voter {
		return nil
	}
	removed := members[i]
	var healthy int
	var down []string
	for _, m := range members {
		if m == removed || !m.Voter {
			continue
		}
		if m.Healthy {
			healthy++
		} else {
			down = append(down, m.Name)
		}
	}
	switch rest := healthy + len(down); {
	case rest == 0:
		return fault.New(fault.WrongState, "%s is the last member and cannot be removed; join another first", removed.Name)
	case embedded && healthy < quorum(rest):
		return fault.New(fault.WrongState, "without %s only %d of %d members would be healthy, which is no quorum; first bring back or remove %s",
			removed.Name, healthy, rest, strings.Join(down, ", "))
	}
	return nil
}

func quorum(voters int) int { return voters/2 + 1 }
