package embedded

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	marksPath     = "/curator/v1/acknowledged"
	maxMarksBytes = 1 << 20

	exchangeInterval = time.Second
	// exchangeTimeout allows for a new connection at a round trip of 600 ms. A silent member delays a start by as much.
	exchangeTimeout = 2 * time.Second
	// lastExchangeTimeout is how long a silent member delays a stop.
	lastExchangeTimeout = 250 * time.Millisecond
)

// ServeHTTP swaps marks with another member. If those show that this one has lost data, the caller gets no answer and
// waits for the connection to close: it may be about to start, and must not find this member still voting.
func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var theirs marks
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMarksBytes))
	if err != nil || json.Unmarshal(body, &theirs) != nil {
		http.Error(w, "the body must map member ids to indexes", http.StatusBadRequest)
		return
	}
	l.merge(theirs)
	if isClosed(l.lost) {
		<-r.Context().Done()
		return
	}
	_ = json.NewEncoder(w).Encode(l.all()) //nolint:errchkjson // the caller has gone
}

// exchange swaps marks with each of the other members that answers in time. A release without a ledger refuses.
func (p *peerServer) exchange(ctx context.Context, acks *ledger, others memberList, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ours, _ := json.Marshal(acks.all()) //nolint:errchkjson // numbers always encode
	var calls sync.WaitGroup
	for _, other := range others {
		calls.Go(func() {
			var theirs marks
			if p.callJSON(ctx, http.MethodPost, other.PeerURLs[0]+marksPath, bytes.NewReader(ours), &theirs) == nil {
				acks.merge(theirs)
			}
			if isClosed(acks.lost) {
				cancel()
			}
		})
	}
	calls.Wait()
}

// keepLedger raises this member's mark and spreads all marks, until ctx ends.
func (m *Member) keepLedger(ctx context.Context) {
	for wait.Sleep(ctx, exchangeInterval) {
		if index := m.server.CommittedIndex(); index > m.acks.of(m.server.MemberID()) && m.awaitLogSync(ctx) == nil {
			m.acks.recordOwn(index)
		}
		m.life.Go(func() { m.peers.exchange(ctx, m.acks, m.others(), exchangeTimeout) })
		m.acks.forget(m.server.IsIDRemoved)
		m.acks.save()
	}
}

// awaitLogSync returns once every entry that was known to be committed before the call is on this member's disk. etcd
// counts an entry as committed before it writes it, but the same loop then has to serve this read.
func (m *Member) awaitLogSync(ctx context.Context) error {
	ctx, cancel := m.Attempt(ctx)
	defer cancel()
	_, err := m.server.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	return err
}

// closeLedger follows the server's stop, when all that it has applied is on its disk.
func (m *Member) closeLedger() {
	m.acks.recordOwn(m.server.AppliedIndex())
	m.peers.exchange(context.Background(), m.acks, m.others(), lastExchangeTimeout)
	m.acks.save()
}
