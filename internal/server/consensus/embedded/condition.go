package embedded

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
)

const (
	conditionPath = "/curator/v1/condition"
	askTimeout    = time.Second
)

// condition is what one embedded member tells another about itself. Asking needs no leader and writes nothing.
type condition struct {
	ID uint64 `json:"id"`
	// CaughtUp says that it has applied all that the asker knew to be committed.
	CaughtUp      bool `json:"caughtUp"`
	Stopping      bool `json:"leaving"`
	Defragmenting bool `json:"defragmenting"`
	// Full says that its database file leaves no room under its quota.
	Full bool `json:"full"`
}

// fit reports whether the member can be counted on, as a voter or as the leader.
func (c condition) fit() bool { return c.CaughtUp && !c.Stopping && !c.Defragmenting }

// serveCondition waits a little for the asker's index, since under load a follower is always just behind.
func (m *Member) serveCondition(w http.ResponseWriter, r *http.Request) {
	index, err := strconv.ParseUint(r.FormValue("index"), 10, 64)
	if err != nil {
		http.Error(w, "index must be a number", http.StatusBadRequest)
		return
	}
	c := condition{ID: uint64(m.server.MemberID()), Stopping: m.stopping.Load(), Defragmenting: m.defragmenting.Load()}
	if !c.Stopping && !c.Defragmenting { // defragmenting blocks all that follows
		select {
		case <-m.server.ApplyWait(index):
		case <-time.After(askTimeout / 2):
		case <-r.Context().Done():
		}
		c.CaughtUp = m.server.AppliedIndex() >= index
		c.Full = m.space().Full()
	}
	_ = json.NewEncoder(w).Encode(c) //nolint:errchkjson // the asker has gone
}

// ask yields the condition of each of members that answers in time, the quickest first.
func (m *Member) ask(ctx context.Context, members []*membership.Member) iter.Seq[condition] {
	return func(yield func(condition) bool) {
		var asking sync.WaitGroup
		defer asking.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan *condition, len(members))
		for _, other := range members {
			asking.Go(func() { answers <- m.askOne(ctx, other) })
		}
		for range members {
			if c := <-answers; c != nil && !yield(*c) {
				return
			}
		}
	}
}

func (m *Member) askOne(ctx context.Context, other *membership.Member) *condition {
	target := fmt.Sprintf("%s%s?index=%d", other.PeerURLs[0], conditionPath, m.CommittedIndex())
	var c condition
	if m.peers.getJSON(ctx, target, &c) != nil || c.ID != uint64(other.ID) {
		return nil
	}
	return &c
}

func (m *Member) others() []*membership.Member {
	return slices.DeleteFunc(m.server.Cluster().Members(), func(o *membership.Member) bool { return o.ID == m.server.MemberID() })
}

func (m *Member) otherVoters() []*membership.Member {
	return slices.DeleteFunc(m.others(), func(o *membership.Member) bool { return o.IsLearner })
}

// CommittedIndex returns how much of raft's log this member knows to be committed.
func (m *Member) CommittedIndex() uint64 { return m.server.CommittedIndex() }
