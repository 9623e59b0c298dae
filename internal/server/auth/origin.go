package auth

import (
	"context"
	"net"
	"net/netip"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// forwardedFor holds a caller's key and then its address. Only a member may send it.
const forwardedFor = "curator-forwarded-for-bin"

// Origin is where a call comes from.
type Origin struct {
	// Key is zero for a caller without a certificate.
	Key     identity.Fingerprint
	Address netip.Addr
}

// Connection returns the origin of the connection that a call came in on.
func Connection(ctx context.Context) (o Origin) {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return o
	}
	if addr, ok := p.Addr.(*net.TCPAddr); ok {
		o.Address = addr.AddrPort().Addr().Unmap().WithZone("")
	}
	o.Key = KeyOf(p.AuthInfo)
	return o
}

// KeyOf returns the key that a handshake has proved, or zero.
func KeyOf(handshake credentials.AuthInfo) (key identity.Fingerprint) {
	if info, ok := handshake.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
		key = identity.FingerprintOf(info.State.PeerCertificates[0])
	}
	return key
}

// Forwarding returns a context for passing on a call from o.
func Forwarding(ctx context.Context, o Origin) context.Context {
	return metadata.AppendToOutgoingContext(ctx, forwardedFor, string(o.Key[:])+string(o.Address.AsSlice()))
}

// ForwardedFor returns the origin that a call claims to be passed on for. Believe it only after [Caller.CheckForwarder].
func ForwardedFor(ctx context.Context) (o Origin, claimed bool) {
	values := metadata.ValueFromIncomingContext(ctx, forwardedFor)
	if len(values) == 0 {
		return o, false
	}
	o.Address, _ = netip.AddrFromSlice([]byte(values[0][copy(o.Key[:], values[0]):]))
	return o, true
}

// CheckForwarder says whether the caller may speak for others.
func (c *Caller) CheckForwarder() error {
	switch {
	case c.Node != nil && c.Node.IsMember():
		return nil
	case c.User != nil || c.Node != nil && c.Node.Member == nil:
		return fault.New(fault.Denied, "only a member may forward calls")
	}
	// This may be a member that has just been removed. The error goes back to its client, which must try another
	// member, and must not conclude that its own key is unknown.
	return fault.New(fault.NotServing, "this server is not a member of the cluster; try another")
}
