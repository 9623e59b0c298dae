package rpc

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

func TestAnHTTPSCallerWaitsInTheQueueAheadOfAgents(t *testing.T) {
	ca, key := identity.NewCA("test"), identity.NewKey()
	serverTLS, err := identity.ServerTLS(ca, key)
	st.Must(t, err)
	clientTLS, err := identity.ClientTLS(ca.Fingerprint(), key.SelfSigned(), key.PEM()) // which asks for the name that agents do
	st.Must(t, err)
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	defer inner.Close()
	config := Config{TLS: serverTLS, MaxConnections: 1, Serving: t.Context(), Store: st.Found(t, consensustest.Embedded(t))}
	h := newHandshaker(config, newGate(idle))
	listener, queue := (&Server{handshaker: h}).ListenHTTPS(inner), h.queue

	raw, err := net.Dial("tcp", inner.Addr().String())
	st.Must(t, err)
	defer raw.Close()
	shaken := make(chan error, 1)
	go func() { shaken <- tls.Client(raw, clientTLS).Handshake() }()
	accepted, err := listener.Accept()
	st.Must(t, err)
	defer accepted.Close()
	testenv.Eventually(t, "it waits", func() error {
		queue.mu.Lock()
		defer queue.mu.Unlock()
		if queue.waiting[rankOther].Len() != 1 {
			return errors.New("it is not in the queue")
		}
		return nil
	})

	queue.admit(rankOther)
	st.Must(t, <-shaken)
	listener.Wait()
	if queue.turns != 0 {
		t.Error("it still has its turn")
	}
}
