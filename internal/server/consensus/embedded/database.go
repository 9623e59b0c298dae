package embedded

import (
	"cmp"
	"context"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/storage"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

// DatabaseBytes returns the size of this member's file.
func (m *Member) DatabaseBytes(context.Context) (int64, error) { return m.server.Backend().Size(), nil }

// Alarms returns the raised alarms, as far as this member has applied them.
func (m *Member) Alarms(context.Context) (names []string, _ error) {
	for _, alarm := range m.server.Alarms() {
		names = append(names, alarm.GetAlarm().String())
	}
	return names, nil
}

// Compacts is true for raft's leader.
func (m *Member) Compacts() bool { return m.isLeader() }

// Replicas returns only this member's own file.
func (m *Member) Replicas(context.Context) []consensus.Replica {
	return []consensus.Replica{{ID: uint64(m.server.MemberID()), Space: m.space(), Defragment: m.defragment}}
}

func (m *Member) space() consensus.Space {
	db := m.server.Backend()
	return consensus.Space{Size: db.Size(), InUse: db.SizeInUse(), Quota: cmp.Or(m.server.Cfg.QuotaBackendBytes, storage.DefaultQuotaBytes)}
}

// OthersHaveRoom leaves out members that do not answer. One that comes back full raises the alarm again.
func (m *Member) OthersHaveRoom(ctx context.Context) bool {
	for c := range m.ask(ctx, m.others()) {
		if c.Full || c.Defragmenting {
			return false
		}
	}
	return true
}

// AnnounceDefragmenting tells the other members not to count on this one, until done is called.
func (m *Member) AnnounceDefragmenting() (done func()) {
	m.defragmenting.Store(true)
	return func() { m.defragmenting.Store(false) }
}

// defragment raises its flag before it looks at the others' flags, so of two members that start at once, at
// least one gives way.
func (m *Member) defragment(ctx context.Context, urgent bool) error {
	done := m.AnnounceDefragmenting()
	defer done()
	fit := 0
	for c := range m.ask(ctx, m.others()) {
		if c.Defragmenting {
			return consensus.ErrNotNow
		}
		if other := m.server.Cluster().Member(types.ID(c.ID)); c.fit() && other != nil && !other.IsLearner {
			fit++
		}
	}
	if !urgent {
		if m.isVoter() && !consensus.CanSpare(len(m.otherVoters())+1, fit) || m.StepDown(ctx) != nil {
			return consensus.ErrNotNow
		}
	}
	return m.kv.whileOpen(m.server.Defragment)
}
