package store

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Authorities are the CAs of a cluster's API.
type Authorities struct {
	// CA signs receipts, and is what a caller gets who asks for no other.
	CA *identity.CA
	// NextCA is the one that a rotation moves clients to, or nil.
	NextCA *identity.CA
	// Served are all whose keys the cluster has, starting with CA.
	Served []*identity.CA
	// Known are the fingerprints of all that the cluster has ever had.
	Known []identity.Fingerprint
	// Former are the certificates of those that came before CA, oldest first.
	Former []*x509.Certificate
}

// ParseAuthorities reads those of a record.
func ParseAuthorities(record *storagev1.Cluster) (a Authorities, _ error) {
	all := slices.Concat([]*storagev1.Authority{record.Ca}, record.AbandonedCas, record.FormerCas)
	next := record.Rotation.GetNextCa()
	if next != nil {
		all = append(all, next)
	}
	for _, stored := range all {
		certificate, err := identity.ParseCertificate(stored.GetCertificate())
		if err != nil {
			return a, fmt.Errorf("the cluster's CA: %w", err)
		}
		a.Known = append(a.Known, identity.FingerprintOf(certificate))
		if slices.Contains(record.FormerCas, stored) {
			a.Former = append(a.Former, certificate)
		}
		if len(stored.Key) == 0 && stored != record.Ca {
			continue
		}
		ca, err := identity.ParseCA(stored.Certificate, stored.Key)
		if err != nil {
			return a, fmt.Errorf("the cluster's CA: %w", err)
		}
		a.Served = append(a.Served, ca)
		if stored == next {
			a.NextCA = ca
		}
	}
	a.CA = a.Served[0]
	return a, nil
}

// TargetCA returns the CA that clients should trust.
func (a *Authorities) TargetCA() *identity.CA { return cmp.Or(a.NextCA, a.CA) }

// FirstCA returns the fingerprint of the CA with which the cluster was founded.
func (a *Authorities) FirstCA() identity.Fingerprint {
	if len(a.Former) > 0 {
		return identity.FingerprintOf(a.Former[0])
	}
	return a.CA.Fingerprint()
}

// ChangeAuthorities lets change edit the cluster's CAs and their rotation.
func (tx *Tx) ChangeAuthorities(change func(*storagev1.Cluster)) error {
	if err := tx.UseFeature(node.CARotation); err != nil {
		return err
	}
	return tx.updateCluster(change)
}
