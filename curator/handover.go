package curator

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	complaintInterval = 250 * time.Millisecond
	// isolatedAfter is how long no other member must have called before the leader looks for complaints.
	isolatedAfter = 2 * time.Second
	// If no member's API can be reached, handing over does not help. So each waits longer before it does so again.
	firstHandoverPause = 10 * time.Second
	maxHandoverPause   = 2 * time.Minute
	// successorsHeadStart is how long a member that has given up an external etcd's lease leaves it to the others.
	successorsHeadStart = 2 * time.Second
)

var errUnreachable = errors.New("no other member can reach this one's API; check the firewall and --advertise")

// watchLeader tells the log and the leader, through etcd, while this member cannot reach the leader's API.
func (m *member) watchLeader(ctx context.Context) {
	for cutOff := false; wait.Sleep(ctx, complaintInterval); {
		err, leader := m.relay.Unreachable(), m.links.Leader()
		if m.store.Online().Err() != nil {
			continue
		}
		switch {
		case err != nil && !cutOff:
			m.log.Warn("this member serves nothing until it reaches a leader", "reason", m.available())
			// Calls that were passed on would wait for as long as the connection seems alive.
			m.links.Reset(leader.Endpoint)
		case err == nil && cutOff:
			m.log.Info("this member reaches the leader again")
		}
		cutOff = err != nil
		if cutOff && leader.ID != "" && leader.ID != m.id {
			if err := m.etcd.Complain(ctx, leader.ID); err != nil {
				m.log.Debug("cannot tell the leader that it is out of reach", "error", err)
			}
			wait.Sleep(ctx, 3*complaintInterval)
		}
	}
}

// handovers spaces out this member's handovers. Only the goroutine of its current term uses it.
type handovers struct {
	last  time.Time
	pause time.Duration
}

func (h *handovers) due() bool { return time.Since(h.last) >= h.pause }

func (h *handovers) note() {
	if time.Since(h.last) > 2*maxHandoverPause {
		h.pause = 0
	}
	h.last, h.pause = time.Now(), min(max(2*h.pause, firstHandoverPause), maxHandoverPause)
}

// handOverIfUnreachable ends the term once no other member calls, and one of them says that it cannot. Silence alone
// is no reason: the others may be down.
func (m *member) handOverIfUnreachable(ctx context.Context, endTerm context.CancelCauseFunc) {
	// since is etcd's revision when the silence was noticed.
	for since := int64(0); wait.Sleep(ctx, complaintInterval); {
		members := m.store.Members()
		if len(members) < 2 || slices.ContainsFunc(members, func(e *store.Entry) bool { return e.Id != m.id && m.contacts.Silence(e.Id) < isolatedAfter }) {
			since = 0
			continue
		}
		complained, revision, err := m.etcd.Complained(ctx, m.id, since)
		if since == 0 {
			since = revision
		} else if complained && m.handovers.due() {
			if err = m.etcd.StepDown(ctx); err == nil || ctx.Err() != nil {
				m.handovers.note()
				m.log.Warn("this member hands the leadership over", "reason", errUnreachable)
				endTerm(errUnreachable)
				return
			}
		}
		if err != nil {
			m.log.Debug("the leader cannot tell whether to hand over, or cannot do so", "error", err)
		}
	}
}
