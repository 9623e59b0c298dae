package client

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// reportTimeout bounds how long a new connection is held back for the report of a move. A later probe makes up for one that fails.
const reportTimeout = 2 * time.Second

// errMoved says that a conn was verified under a CA that the client no longer trusts.
var errMoved = errors.New("the cluster has moved to another CA")

// OnTrust has save called when the cluster says which CA to trust, as it does during and after a rotation of its CA.
// save must store Ca and NextCa as the [Config]'s CA and NextCA, and return nil only once they would survive a crash.
// It must not call the cluster or close the client. [DialFile] has its own.
//
// A client follows a rotation without it, but the program would trust the old CA again at its next start. So the
// cluster does not count it as moved.
func OnTrust(save func(*curatorv1.Trust) error) Option {
	return func(o *options) { o.saveTrust = save }
}

// pin is the one CA that a client trusts. It never trusts two, since a client that has moved must not believe whoever
// has the old key.
type pin struct {
	ca    identity.Fingerprint
	creds credentials.TransportCredentials
}

// trust follows the rotations of the cluster's CA.
type trust struct {
	own tls.Certificate
	// rank is the ALPN name for the client's place in a busy member's queue.
	rank string
	save func(*curatorv1.Trust) error
	// reload, if set, returns the CA that the client's config file trusts now, if another program has changed that.
	reload func() (identity.Fingerprint, bool)
	// given is the CA that the client was made with, which its owner therefore has.
	given  identity.Fingerprint
	pinned atomic.Pointer[pin]
	// settled is the version of the last Trust that needs nothing more.
	settled atomic.Uint64
	// checking is set while a probe runs that a reply has asked for.
	checking atomic.Bool

	// mu puts changes of the pin, and their saving, in one order.
	mu sync.Mutex
	// saved is the version of the last Trust that save has stored.
	saved uint64
	// left has the CAs that the client has moved away from.
	left []identity.Fingerprint
}

func (t *trust) newPin(ca identity.Fingerprint) *pin {
	settings := identity.PinnedTLS(ca, t.own)
	settings.NextProtos = []string{"h2", t.rank, identity.CAProtocol(ca)}
	return &pin{ca: ca, creds: credentials.NewTLS(settings)}
}

// adopt trusts what a member has named on a connection that was verified under from. It reports whether that is stored.
func (t *trust) adopt(from *pin, named *curatorv1.Trust) (stored bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if from != t.pinned.Load() {
		return false, errMoved
	}
	target, err := identity.TrustedCA(named.GetCa(), named.GetNextCa())
	if err != nil {
		return false, err
	}
	next := from
	if target != from.ca {
		next = t.newPin(target)
	}
	if t.save != nil && (t.saved != named.GetVersion() || next != from) {
		t.saved = 0
		if t.save(named) == nil {
			t.saved = named.GetVersion()
		}
	}
	if next != from {
		t.left = append(t.left, t.pinned.Swap(next).ca)
		return false, errMoved
	}
	return t.save == nil && target == t.given || t.save != nil && t.saved == named.GetVersion(), nil
}

// followFile takes over a move that another program has saved in the client's config file, as it may while this one
// is idle. The cluster counts the user as moved from then on. A file that goes back to a former CA is ignored.
func (c *Client) followFile() {
	t := &c.trust
	if t.reload == nil {
		return
	}
	t.mu.Lock()
	ca, changed := t.reload()
	moves := changed && ca != t.pinned.Load().ca && !slices.Contains(t.left, ca)
	if moves {
		t.left, t.saved = append(t.left, t.pinned.Swap(t.newPin(ca)).ca), 0
	}
	t.mu.Unlock()
	if moves {
		c.drainUntrusted()
	}
}

// followTrust acts on what a probe has brought, which may be nil. After an error the conn must not be used.
//
// A move is reported only over a connection under the new CA, once those under the old one are draining. So a client
// that is on record as moved has left any server that has only the old key.
func (l *conn) followTrust(ctx context.Context, named *curatorv1.Trust) error {
	t := &l.client.trust
	if named == nil {
		if l.pin != t.pinned.Load() {
			return errMoved
		}
		return nil
	}
	stored, err := t.adopt(l.pin, named)
	if err != nil {
		l.client.drainUntrusted()
		return err
	}
	move := curatorv1.Move_MOVE_UNSAVED
	if stored {
		move = curatorv1.Move_MOVE_SAVED
	}
	// A client that stores nothing cannot tell what the file of its config has by now.
	knowsNoBetter := !stored && t.save == nil && named.GetMove() != curatorv1.Move_MOVE_UNSPECIFIED
	if named.GetNextCa() != "" && named.GetMove() != move && !knowsNoBetter {
		ctx, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		if _, err := curatorv1.NewCuratorServiceClient(l.grpc).ReportMove(ctx, &curatorv1.ReportMoveRequest{Ca: l.pin.ca[:], Move: move}); err != nil {
			return nil // it is not settled, so it is tried again
		}
	}
	if stored || t.save == nil {
		t.settled.Store(named.GetVersion())
	}
	return nil
}

// drainUntrusted closes the conns that were verified under a former CA, as soon as their writes have ended.
func (c *Client) drainUntrusted() {
	c.mu.Lock()
	var untrusted []*conn
	for l := range c.conns {
		if l.pin != c.trust.pinned.Load() {
			untrusted = append(untrusted, l)
		}
	}
	c.mu.Unlock()
	for _, l := range untrusted {
		l.drain(silenceLimit)
	}
}

// checkTrust probes a conn in the background, if a reply on it has named a Trust that is not settled.
func (c *Client) checkTrust(l *conn, version uint64) {
	if version == 0 || version == c.trust.settled.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil || c.trust.checking.Swap(true) {
		return
	}
	c.tasks.Go(func() {
		defer c.trust.checking.Store(false)
		ctx, cancel := context.WithTimeout(c.life, silenceLimit)
		defer cancel()
		if _, err := l.probe(ctx); errors.Is(err, errMoved) {
			c.markSuspect(l, failed)
		}
	})
}
