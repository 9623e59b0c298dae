package rotation

import (
	"encoding/hex"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Spread returns the time over which a fleet's agents are told to move, since each move costs a handshake and a write.
func Spread(nodes int) time.Duration { return time.Duration(nodes) * 2 * time.Millisecond }

// Describe returns the state of the rotation. It takes as long as the fleet is large. isHealthy may be nil.
func Describe(c *store.Cluster, from store.Reader, nodes iter.Seq[*node.Node], now time.Time, isHealthy func(id string) bool) *curatorv1.CARotation {
	r, ca := c.Rotation, c.CA.Fingerprint()
	d := description{cluster: c, from: from, now: now, CARotation: &curatorv1.CARotation{
		Step: curatorv1.RotationStep(r.GetStep()), StartTime: node.Timestamp(r.GetStartTime()), StartedBy: r.GetStartedBy(), Ca: ca[:],
	}}
	if c.NextCA != nil {
		next := c.NextCA.Fingerprint()
		d.NextCa = next[:]
	}
	all := slices.SortedFunc(nodes, func(a, b *node.Node) int { return strings.Compare(a.Name, b.Name) })
	running := curatorv1.CARotation_REASON_MOVING
	if now.Sub(time.Unix(0, r.GetStepTime())) > Spread(len(all))+2*c.HeartbeatTimeout() {
		running = curatorv1.CARotation_REASON_TOO_OLD
	}
	firstNode := int64(math.MaxInt64)
	for _, n := range all {
		firstNode = min(firstNode, n.CreateTime)
		reason := curatorv1.CARotation_REASON_NOT_CONNECTED
		if isHealthy != nil && isHealthy(n.Id) {
			reason = running
		}
		d.addNode(n, reason)
	}
	d.addUsers(firstNode)
	d.addTickets()
	return d.CARotation
}

type description struct {
	*curatorv1.CARotation
	cluster *store.Cluster
	from    store.Reader
	now     time.Time
}

// addHolder counts the holder of a key as moved, or lists it as pending.
func (d *description) addHolder(key []byte, holder *curatorv1.CARotation_Pending, moved *uint32, pending *[]*curatorv1.CARotation_Pending) {
	if d.cluster.NextCA == nil {
		return
	}
	switch moveOf(d.cluster, records.Moves.Get(d.from, hex.EncodeToString(key))) {
	case curatorv1.Move_MOVE_SAVED:
		*moved++
		return
	case curatorv1.Move_MOVE_UNSAVED:
		holder.Reason = curatorv1.CARotation_REASON_CANNOT_SAVE
	default:
	}
	*pending = append(*pending, holder)
}

func (d *description) addNode(n *node.Node, reason curatorv1.CARotation_Reason) {
	switch {
	case n.HasRole(node.ConsensusMember):
		// One that has yet to join counts too, since its key may lie in a stolen folder.
		d.Members = append(d.Members, &curatorv1.CARotation_Member{Name: n.Name, Key: n.Key, Step: curatorv1.RotationStep(StepOf(d.cluster.Rotation, n))})
	case n.Key != nil && n.Member == nil && (n.State != node.Decommissioned || n.AwaitsCleanup()):
		d.addHolder(n.Key, &curatorv1.CARotation_Pending{Name: n.Name, Reason: reason, Version: n.Status.GetVersion()}, &d.MovedNodes, &d.PendingNodes)
	}
}

// addUsers knows the founder's admin as the one user that is no younger than any node.
func (d *description) addUsers(firstNode int64) {
	for _, u := range records.Users.All(d.from) {
		if auth.Expired(u, d.now) {
			continue
		}
		d.addHolder(u.Key, &curatorv1.CARotation_Pending{Name: u.Name, Reason: curatorv1.CARotation_REASON_NOT_CONNECTED}, &d.MovedUsers, &d.PendingUsers)
		switch u.Role {
		case auth.Admin:
			founder := u.Name == "admin" && u.CreateTime <= firstNode
			d.Admins = append(d.Admins, &curatorv1.CARotation_Admin{Name: u.Name, CreateTime: node.Timestamp(u.CreateTime), Founder: founder})
		case auth.Operator:
			d.Operators = append(d.Operators, u.Name)
		default:
		}
	}
}

func (d *description) addTickets() {
	for _, t := range records.Tickets.All(d.from) {
		if !records.Live(t, d.now) {
			continue
		}
		if next := d.cluster.NextCA; next != nil && ticketCA(d.cluster, t) != next.Fingerprint() {
			d.OldTickets = append(d.OldTickets, t.Id)
		}
		if node.ForMember(t) {
			d.MemberTickets = append(d.MemberTickets, t.Id)
		}
	}
}
