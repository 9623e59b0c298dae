package robustness

import (
	"math"
	"syscall"
	"time"
)

// blow is one way to take a member out.
type blow string

const (
	stopped   blow = "stop"
	killed    blow = "kill"
	frozen    blow = "freeze"
	powerLoss blow = "power loss"
	// A partitioned member is cut off from the others, or from its external etcd.
	partitioned blow = "partition"
	// The other members do not hear a muted one, and a deafened one does not hear them.
	muted    blow = "outbound partition"
	deafened blow = "inbound partition"
	// These leave etcd alone. Nobody reaches the member's API port; only clients do; it reaches no other member's.
	portBlocked           blow = "blocked API port"
	portBlockedForMembers blow = "blocked API paths in"
	pathsBlocked          blow = "blocked API paths out"
	// nothing is for a storm that comes alone.
	nothing blow = "itself"
)

// blows leaves out what needs the proxies to tell members from clients, if etcd is external. They look alike then.
func blows(volatile bool) []blow {
	list := []blow{stopped, killed, frozen, partitioned, portBlocked}
	if !*external {
		list = append(list, muted, deafened, portBlockedForMembers, pathsBlocked)
	}
	if volatile {
		list = append(list, powerLoss)
	}
	return list
}

// cutsOff reports whether the victim runs on without a quorum.
func (b blow) cutsOff() bool { return b == partitioned || b == muted || b == deafened }

func (b blow) blocksAPI() bool {
	return b == portBlocked || b == portBlockedForMembers || b == pathsBlocked
}

// strike takes members out, as nearly at once as it can, and returns what brings them back.
func (c *cluster) strike(b blow, victims ...*member) (undo func()) {
	var hosts []*host
	for _, m := range victims {
		hosts = append(hosts, m.host)
		m.disturbed.Store(math.MaxInt64)
		if b == killed {
			m.signalEnd(syscall.SIGKILL)
		}
	}
	if b == powerLoss {
		c.cutPower(hosts...)
	}
	var cures []func()
	for _, m := range victims {
		cures = append(cures, m.suffer(b)...)
	}
	return func() {
		for _, cure := range cures {
			cure()
		}
		for _, m := range victims {
			// A start can take long on a busy machine, so one that restarts stays excused until it serves.
			if b != stopped && b != killed && b != powerLoss {
				m.disturbed.Store(time.Now().UnixNano())
			}
		}
	}
}

func (m *member) suffer(b blow) (cures []func()) {
	switch b {
	case stopped:
		m.stop()
		return []func(){m.start}
	case killed, powerLoss:
		m.kill()
		return []func(){m.start}
	case frozen:
		m.freeze()
		return []func(){m.thaw}
	case partitioned:
		if *external {
			return []func(){m.network.Block(m.etcdProxy)}
		}
		m.network.Isolate(m.peerAddress)
		return []func(){func() { m.network.Heal(m.peerAddress) }}
	case muted:
		return []func(){m.network.Mute(m.peerAddress)}
	case deafened:
		return []func(){m.network.Deafen(m.peerAddress)}
	case portBlocked:
		return []func(){m.network.Block(m.endpoint)}
	case portBlockedForMembers:
		for _, other := range m.except(m) {
			cures = append(cures, m.network.BlockFrom(other.peerAddress, m.endpoint))
		}
	case pathsBlocked:
		for _, other := range m.except(m) {
			cures = append(cures, m.network.BlockFrom(m.peerAddress, other.endpoint))
		}
	case nothing:
	}
	return cures
}
