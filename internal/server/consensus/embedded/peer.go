package embedded

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

const peerDomain = ".peer." + identity.ServerName

// PeerName returns the TLS server name that the member at a peer address sends when it dials another. Every peer
// certificate is good for every such name. It grants nothing, but lets a proxy tell who is calling.
func PeerName(address string) string {
	sum := sha256.Sum256([]byte(address))
	return fmt.Sprintf("%x%s", sum[:8], peerDomain)
}

func peerURL(address string) url.URL { return url.URL{Scheme: "https", Host: address} }

// peerServer is a member's port for the others, and its client for theirs.
type peerServer struct {
	trust    *peerTrust
	listener *connlimit.Listener
	client   *http.Client
	server   *http.Server
	handler  atomic.Pointer[http.ServeMux] // nil until etcd has started
	running  sync.WaitGroup
}

// listenForPeers turns callers away until serve is called. Two joiners ask each other's version as they start, and
// would wait out a time-out if neither answered.
func listenForPeers(address string, trust *peerTrust) (*peerServer, error) {
	// etcd's own listener also sets a deadline at each read. That races with net/http, and stalls a connection for 5 s.
	listener, err := transport.NewListenerWithOpts(address, "tcp", transport.WithTimeout(0, rafthttp.ConnWriteTimeout))
	if err != nil {
		return nil, err
	}
	p := &peerServer{trust: trust, listener: connlimit.Listen(listener, connlimit.ForProcess().Peers)}
	p.client = &http.Client{Transport: trust.secure(&http.Transport{
		TLSHandshakeTimeout: askTimeout,
		DialContext:         (&net.Dialer{Timeout: askTimeout}).DialContext,
		Proxy:               http.ProxyFromEnvironment, // the way that etcd's own requests take
	})}
	p.server = &http.Server{
		Handler:           p,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		ConnState: func(c net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				p.running.Add(1)
			case http.StateActive:
				// It has shown a peer's certificate. Silent connections must not push it out.
				c.(*tls.Conn).NetConn().(*connlimit.Conn).Keep(1)
			case http.StateClosed, http.StateHijacked:
				p.running.Done()
			default:
			}
		},
	}
	p.running.Go(func() {
		_ = p.server.Serve(tls.NewListener(p.listener, trust.tls())) // with no ALPN, since etcd's peers speak HTTP/1
	})
	return p, nil
}

// compareLedgers comes before a restart, and returns whether the other members know of nothing that this one has lost.
// It answers them meanwhile, so of two members that start at once, at least one hears the other.
func (p *peerServer) compareLedgers(acks *ledger, found *stored) bool {
	mux := http.NewServeMux()
	mux.Handle("POST "+marksPath, acks)
	p.handler.Store(mux)
	others := slices.DeleteFunc(slices.Clone(found.db.members), func(m *membership.Member) bool { return m.ID == found.id })
	p.exchange(context.Background(), acks, others, exchangeTimeout)
	acks.save()
	return !isClosed(acks.lost)
}

func (p *peerServer) serve(m *Member) {
	mux := http.NewServeMux()
	mux.Handle("POST "+marksPath, m.acks)
	mux.Handle("/", etcdhttp.NewPeerHandler(m.server.Logger(), m.server))
	mux.HandleFunc("GET "+conditionPath, m.serveCondition)
	p.handler.Store(mux)
}

// getJSON asks another member a question.
func (p *peerServer) getJSON(ctx context.Context, target string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return p.callJSON(ctx, http.MethodGet, target, nil, reply)
}

func (p *peerServer) callJSON(ctx context.Context, method, target string, body io.Reader, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, target, body)
	if err != nil {
		return err
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(reply)
}

// checkJoin refuses to take the place of a member that has run before. Without its log, the newcomer would break
// that member's promises, and raft would panic. It also says why no member can be reached, which etcd does not.
func (p *peerServer) checkJoin(self string, peers []string) error {
	var failures []error
	for _, address := range peers {
		if address == self {
			continue
		}
		var members memberList
		if err := p.getJSON(context.Background(), peerURLs(address)[0]+"/members", &members); err != nil {
			failures = append(failures, err)
			continue
		}
		if m := members.at(self); m != nil && m.IsStarted() {
			return fmt.Errorf("%w: %s", consensus.ErrAddressInUse, self)
		}
		return nil
	}
	return fmt.Errorf("no member of the cluster answers on its peer port: %w", errors.Join(failures...))
}

func (p *peerServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Outside raft's own traffic, etcd never closes the connections that it has opened.
	if !strings.HasPrefix(r.URL.Path, rafthttp.RaftPrefix) && r.URL.Path != marksPath {
		w.Header().Set("Connection", "close")
	}
	if handler := p.handler.Load(); handler != nil {
		handler.ServeHTTP(w, r)
		return
	}
	// This is the one refusal that raft's streams expect from a member that is not ready for them.
	http.Error(w, "starting", http.StatusNotFound)
}

func (p *peerServer) close() {
	_ = p.server.Close()
	p.client.CloseIdleConnections()
}

// wait returns when every request has ended. Raft's streams end only when etcd stops.
func (p *peerServer) wait() { p.running.Wait() }
