package curator

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/rotation"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const followInterval = 50 * time.Millisecond

// followRotations takes this member through each step of each rotation, until ctx ends.
func (m *member) followRotations(ctx context.Context) {
	warn := rate.Sometimes{Interval: time.Minute}
	for again := true; again; again = wait.Sleep(ctx, followInterval) {
		report, err := m.followRecords()
		if err != nil {
			warn.Do(func() { m.log.Warn("cannot follow the rotation of the CA; will keep trying", "error", err) })
		} else if report != nil {
			if err := m.reportStep(ctx, report); err != nil {
				m.log.Debug("will report the rotation's step again", "error", err)
			}
		}
	}
}

// followRecords puts the cluster's CAs in force. It returns what the leader has yet to hear of that, if anything.
func (m *member) followRecords() (*peerv1.ReportRotationStepRequest, error) {
	k := &m.keyring
	k.mu.Lock()
	defer k.mu.Unlock()
	// The node is read second, so that a key from a rotation that has ended is adopted before another is made.
	cluster := m.store.Cluster()
	self, err := k.record(m.store.Mirror)
	if err != nil {
		return nil, nil // supervise reports it
	}
	if old := k.inForce.Load(); old == nil || old.cluster != cluster || old.key != self.Fingerprint() {
		if err := m.putInForce(cluster, self.Fingerprint()); err != nil {
			return nil, err
		}
	}
	r := cluster.Rotation
	taken := rotation.StepOf(r, self.Node)
	if taken >= r.GetStep() || cluster != m.store.Cluster() {
		return nil, nil
	}
	report := &peerv1.ReportRotationStepRequest{RotationId: r.Id, Step: r.Step}
	if taken == rotation.NoStep {
		key, err := k.self.NextKey(r.Id)
		if err != nil {
			return nil, err
		}
		report.PublicKey = key.Public()
	}
	return report, nil
}

// putInForce needs the keyring's lock.
func (m *member) putInForce(cluster *store.Cluster, key identity.Fingerprint) error {
	k := &m.keyring
	if err := k.self.Follow(cluster, key); err != nil {
		return err
	}
	if key != k.linked.key {
		m.log.Info("this member has a new key", "key", fmt.Sprintf("%.8x", key))
	}
	if err := k.activate(m.links); err != nil {
		return err
	}
	nodes := 0
	for _, count := range m.store.Count() {
		nodes += count
	}
	next := &followed{cluster: cluster, key: key, trustVersion: rotation.TrustVersion(cluster), since: time.Now(), spread: rotation.Spread(nodes)}
	if old := k.inForce.Load(); old != nil && old.trustVersion == next.trustVersion {
		next.since = old.since
	}
	k.inForce.Store(next)
	return nil
}

func (m *member) reportStep(ctx context.Context, report *peerv1.ReportRotationStepRequest) error {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	if m.store.Leading() {
		return recordStep(ctx, m.store, m.keyring.inForce.Load().key, report)
	}
	return m.links.AskLeader(ctx, func(ctx context.Context, leader peerv1.PeerServiceClient) error {
		_, err := leader.ReportRotationStep(ctx, report)
		return err
	})
}

func recordStep(ctx context.Context, s *store.Store, member identity.Fingerprint, report *peerv1.ReportRotationStepRequest) (err error) {
	var newKey identity.Fingerprint
	if public := report.GetPublicKey(); len(public) > 0 {
		if newKey, err = identity.PublicFingerprint(public); err != nil {
			return fault.Field("public_key", "the new key: %v", err)
		}
	}
	return s.Write(ctx, store.TheCluster, func(tx *store.Tx) error {
		return rotation.RecordStep(tx, member, report.GetRotationId(), report.GetStep(), newKey)
	})
}

// leadRotations returns the leader's duty: to advance a rotation, and to tidy up once after each that has ended.
func (m *member) leadRotations() func(context.Context) error {
	var tidied uint64
	return func(ctx context.Context) error {
		if version := rotation.TrustVersion(m.store.Cluster()); version != tidied {
			if err := rotation.Tidy(ctx, m.store); err != nil {
				return err
			}
			tidied = version
		}
		return rotation.Advance(ctx, m.store)
	}
}

func (s *peerService) ReportRotationStep(ctx context.Context, req *peerv1.ReportRotationStepRequest) (*peerv1.ReportRotationStepResponse, error) {
	return &peerv1.ReportRotationStepResponse{}, recordStep(ctx, s.store, auth.From(ctx).Key, req)
}

func (s *nodeService) ReportMove(ctx context.Context, req *curatorv1.ReportMoveRequest) (*curatorv1.ReportMoveResponse, error) {
	// The cluster makes the note, since no scope has an action for it.
	key := auth.From(ctx).Key
	return &curatorv1.ReportMoveResponse{}, s.store.Write(ctx, store.TheCluster, func(tx *store.Tx) error { return rotation.RecordMove(tx, key, req) })
}

func (s *nodeService) GetCACertificate(context.Context, *curatorv1.GetCACertificateRequest) (*curatorv1.GetCACertificateResponse, error) {
	// Prefer the cluster's record, since the member's folder can lag it. A member without a quorum may have only the folder.
	var a store.Authorities
	if cluster := s.store.Cluster(); cluster != nil {
		a = cluster.Authorities
	} else {
		a = s.keyring.authorities()
	}
	reply := &curatorv1.GetCACertificateResponse{CertificatePem: string(a.CA.CertificatePEM())}
	if a.NextCA != nil {
		reply.NextCertificatePem = string(a.NextCA.CertificatePEM())
	}
	for _, former := range a.Former {
		reply.FormerCertificatesPem = append(reply.FormerCertificatesPem, string(identity.EncodeCertificate(former.Raw)))
	}
	return reply, nil
}
