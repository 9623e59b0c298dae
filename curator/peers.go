package curator

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

// peerService is what the other members call.
type peerService struct {
	peerv1.UnimplementedPeerServiceServer
	store    *store.Store
	relay    *peer.Relay
	members  *membership.Manager
	contacts *peer.Contacts
}

func (s *peerService) Join(ctx context.Context, _ *peerv1.JoinRequest) (*peerv1.JoinResponse, error) {
	// Joining can wait for seconds, in which a rotation may retire the caller's key and make a CA that it must not get.
	cluster := s.store.Cluster()
	addresses, err := s.members.Join(ctx, auth.From(ctx).Node.Id)
	if err != nil {
		return nil, err
	}
	return &peerv1.JoinResponse{Ca: cluster.Ca, PeerCa: cluster.PeerCa, OtherPeerCas: cluster.OtherPeerCas, PeerAddresses: addresses}, nil
}

func (s *peerService) Announce(ctx context.Context, req *peerv1.AnnounceRequest) (*peerv1.AnnounceResponse, error) {
	return &peerv1.AnnounceResponse{}, s.members.Announce(ctx, auth.From(ctx).Node.Id, req)
}

func (s *peerService) RelayHeartbeats(ctx context.Context, req *peerv1.RelayHeartbeatsRequest) (*peerv1.RelayHeartbeatsResponse, error) {
	s.contacts.Note(auth.From(ctx).Node.Id)
	s.relay.Receive(req.GetHeartbeats(), req.GetBusy())
	// The heartbeats have arrived even if this fails, and the next batch brings the level again.
	_ = s.members.RecordLevel(ctx, auth.From(ctx).Node.Id, node.AnnouncedLevel(req.GetFeatureLevel()))
	return &peerv1.RelayHeartbeatsResponse{NotedBusy: req.GetBusy()}, nil
}

func (s *peerService) Probe(ctx context.Context, req *peerv1.ProbeRequest) (*peerv1.ProbeResponse, error) {
	return s.members.ProbeSelf(ctx, req)
}

func (s *peerService) IssueAdmin(ctx context.Context, req *peerv1.IssueAdminRequest) (*peerv1.IssueAdminResponse, error) {
	user, err := auth.NewUser(req.GetName(), auth.Admin, req.GetPublicKey(), 0)
	if err != nil {
		return nil, err
	}
	return &peerv1.IssueAdminResponse{}, s.store.Write(ctx, auth.From(ctx).Request(), func(tx *store.Tx) error { return records.AddUser(tx, user) })
}
