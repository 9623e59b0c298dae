package membership

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Add applies change, which gives the node with that id a member's addresses or puts it in service with them, if they
// fit the cluster. The id is empty for a node that is yet to be made.
//
// etcd knows its members by address, so one must be gone from etcd before another takes its address: a newcomer
// with an empty log must never pass for a voter.
func Add[Result any](ctx context.Context, m *Manager, id string, at *storagev1.Node_Member, request store.Request, change func(*store.Tx) (Result, error)) (Result, error) {
	var result Result
	err := m.step(ctx, func(context.Context, []consensus.Peer) (err error) {
		if err := m.checkAddresses(id, at); err != nil {
			return err
		}
		result, err = store.Apply(ctx, m.store, request, change)
		return err
	})
	return result, err
}

func (m *Manager) checkAddresses(id string, at *storagev1.Node_Member) error {
	if embedded := at.PeerAddress != ""; embedded && m.etcd.Members == nil {
		return fault.New(fault.WrongState, "this cluster uses an external etcd; give the same --etcd-endpoints and --etcd-prefix as its members have")
	} else if !embedded && m.etcd.Members != nil {
		return fault.New(fault.WrongState, "this cluster has its own etcd; leave out --etcd-endpoints")
	}
	for _, address := range []string{at.Endpoint, at.PeerAddress} {
		if address == "" && at.Endpoint != "" {
			continue
		}
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || len(address) > 300 {
			return fault.Field("member", "a member's address must be HOST:PORT, not %.80q", address)
		}
	}
	for _, e := range m.store.Members() {
		other := e.Member
		switch {
		case e.Id == id:
		case other.GetEndpoint() == at.Endpoint || at.PeerAddress != "" && other.GetPeerAddress() == at.PeerAddress:
			return fault.New(fault.Taken, "the member %[1]s has this address; if it is dead, first run curatorctl node role remove consensus-member %[1]s", e.Name)
		case id == "" && (onLoopback(other.GetEndpoint()) != onLoopback(at.Endpoint) || onLoopback(other.GetPeerAddress()) != onLoopback(at.PeerAddress)):
			return fault.New(fault.WrongState, "the new member (%s, peer %s) and %s (%s, peer %s) could not reach each other, since only one is on loopback; "+
				"start both with --listen and --peer-listen on addresses that the other can reach",
				at.Endpoint, at.PeerAddress, e.Name, other.GetEndpoint(), other.GetPeerAddress())
		}
	}
	return nil
}

func onLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// Join adds a member to etcd as a learner, unless it is there, and returns the peer address of each of etcd's members.
func (m *Manager) Join(ctx context.Context, id string) (addresses []string, err error) {
	if m.etcd.Members == nil {
		return nil, nil
	}
	err = m.step(ctx, func(ctx context.Context, peers []consensus.Peer) error {
		e := m.store.Node(id)
		if e == nil || !e.IsMember() {
			return fault.New(fault.Denied, "this member has been removed")
		}
		if p, known := peerOf(e, peers); known && !p.Learner {
			return fault.New(fault.WrongState, "%[1]s has a vote already, and must not start again without its data; "+
				"run curatorctl node role remove consensus-member %[1]s, and join anew from an empty folder", e.Name)
		}
		if err := m.etcd.Members.AddLearner(ctx, e.Member.PeerAddress); err != nil {
			return fault.New(fault.NotServing, "etcd cannot take a member now (%v); try again", err)
		}
		for _, p := range peers {
			addresses = append(addresses, p.Address)
		}
		if !slices.Contains(addresses, e.Member.PeerAddress) {
			addresses = append(addresses, e.Member.PeerAddress)
		}
		return nil
	})
	return addresses, err
}

// Announce records where a member is reached now, what it runs, and on which machine.
func (m *Manager) Announce(ctx context.Context, id string, req *peerv1.AnnounceRequest) error {
	on, err := node.ParseHardware("hardware", req.GetHardware())
	if err != nil {
		return err
	}
	at := &storagev1.Node_Member{Endpoint: req.GetEndpoint(), PeerAddress: req.GetPeerAddress(), FeatureLevel: req.GetFeatureLevel()}
	_, err = Add(ctx, m, id, at, store.TheCluster, func(tx *store.Tx) (*node.Node, error) {
		before := tx.Node(id)
		if before == nil || !before.IsMember() {
			return nil, fault.New(fault.Denied, "this member has been removed")
		}
		n := tx.Edit(before)
		return n, n.Announce(node.Announcement{At: at, Version: req.GetVersion(), BootID: req.GetBootId(), Hardware: on}, tx.Now())
	})
	return err
}
