package rpc

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/auth"
)

// Nodes leave spareConnections for members and users, who leave some for callers that have yet to say who they are.
const (
	spareConnections = 64
	spareForUnknown  = spareConnections / 2
)

// handshakeTimeout bounds the wait for a ClientHello, and again the rest of the handshake once it has its turn.
const handshakeTimeout = 30 * time.Second

var errNoRoom = errors.New("this member has no file descriptor to spare for another node")

// handshaker is gRPC's TLS, behind the queue and the limit on connections.
type handshaker struct {
	credentials.TransportCredentials
	config   Config
	queue    *handshakeQueue
	gate     *gate
	listener *intake
	warning  rate.Sometimes
}

// caller is a connection during its handshake.
type caller struct {
	*connlimit.Conn
	// overHTTP callers are never agents, whatever name they ask for.
	overHTTP bool
	// turn ends the caller's turn. It is nil until the queue has given it one.
	turn func()
	// gate is set for an agent, from its turn on.
	gate *gate
}

func (c *caller) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if c.gate != nil {
		c.gate.pass()
	}
	return n, err
}

func (c *caller) endTurn() {
	if c.turn != nil {
		c.turn()
		c.turn = nil // the connection keeps c
	}
}

func newHandshaker(cfg Config, gate *gate) *handshaker {
	h := &handshaker{config: cfg, gate: gate, warning: rate.Sometimes{Interval: time.Minute}}
	h.listener = &intake{Listener: connlimit.Listen(cfg.Listener, cfg.MaxConnections)}
	// A user may be among those that have yet to say hello, so finding out comes before more agents' handshakes.
	h.queue = newHandshakeQueue(func() int { return gate.backlogWithHeld() + h.listener.waiting() })
	h.listener.OnFull = h.warnOfLimit
	settings := cfg.TLS.Clone()
	settings.GetConfigForClient = h.admit
	h.TransportCredentials = credentials.NewTLS(settings)
	return h
}

// admit runs once the ClientHello has been read, before any key is exchanged. Its nil config means the usual one.
func (h *handshaker) admit(hello *tls.ClientHelloInfo) (_ *tls.Config, err error) {
	c, a := hello.Conn.(*caller), applicantOf(hello)
	if c.overHTTP {
		a = applicant{rank: rankOther, patience: maxQueueTime}
	}
	if a.rank == rankAgent && !h.listener.HasRoom(spareConnections) {
		return nil, h.refuse()
	}
	a.closed = c.Closed()
	if c.turn, err = h.queue.wait(h.config.Serving, a); err != nil {
		return nil, err
	}
	// An agent queues at every member, and hangs up on the others once one has answered.
	if c.HungUp() {
		return nil, io.EOF
	}
	if a.rank == rankAgent {
		c.gate = h.gate
	}
	return nil, c.SetDeadline(time.Now().Add(handshakeTimeout))
}

func applicantOf(hello *tls.ClientHelloInfo) applicant {
	switch {
	case slices.Contains(hello.SupportedProtos, identity.PriorityProtocol):
		return applicant{rank: rankFirst, patience: maxQueueTime}
	case hello.ServerName != identity.ServerName:
		return applicant{rank: rankOther, patience: maxQueueTime}
	case slices.Contains(hello.SupportedProtos, identity.PatientProtocol):
		return applicant{rank: rankAgent, patience: maxPatientTime}
	}
	return applicant{rank: rankAgent, patience: maxQueueTime}
}

// ServerHandshake is how gRPC secures a connection.
func (h *handshaker) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c := &caller{Conn: raw.(*connlimit.Conn)}
	secured, info, err := h.TransportCredentials.ServerHandshake(c)
	c.endTurn()
	if err != nil {
		return nil, nil, err
	}
	if err := h.keep(c, info); err != nil {
		return nil, nil, errors.Join(err, secured.Close())
	}
	return secured, info, nil
}

// keep protects the connection of a caller on record. Any other lasts only while there is room. After an error the
// connection must be closed.
func (h *handshaker) keep(c *caller, info credentials.AuthInfo) error {
	origin := auth.Origin{Key: auth.KeyOf(info)}
	switch who := auth.Identify(h.config.Store.Mirror, origin); {
	case who.User != nil || who.Node != nil && who.Node.IsMember():
		// One of the first release could not be told from an agent until now. Over HTTP, which has no gate, reads have begun.
		if !c.overHTTP {
			c.gate = nil
		}
		c.Keep(spareForUnknown)
	case who.Node == nil:
		c.KeepLaterIf(func() bool { return auth.Identify(h.config.Store.Mirror, origin).OnRecord() }, spareConnections)
	case !c.Keep(spareConnections):
		return h.refuse()
	}
	return nil
}

func (h *handshaker) refuse() error {
	h.queue.noteTurnedAway()
	h.warnOfLimit()
	return errNoRoom
}

func (h *handshaker) warnOfLimit() {
	h.warning.Do(func() {
		h.config.Log.Warn("this member has as many connections as its limit on open files allows, and closes the excess; "+
			"if they are your fleet's, raise LimitNOFILE= in its systemd unit, or ulimit -Hn",
			"connections", h.config.MaxConnections, "open_files", connlimit.OpenFileLimit())
	})
}
