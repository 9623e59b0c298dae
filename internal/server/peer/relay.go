package peer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

const (
	maxRelayDelay = 250 * time.Millisecond
	relayTimeout  = 2 * time.Second
	// When the leader has been out of reach for this long, agents are told, so that they move in good time.
	brokenAfter = 3 * time.Second
	// perCall keeps a call below the limit on requests.
	perCall = 10_000
	// runsPerNode is enough to show the leader a clone, and bounds what one node can make a member keep.
	runsPerNode = 3
)

// Relay gets the heartbeats that this member receives to the leader, in batches.
type Relay struct {
	links   *Links
	store   *store.Store
	tracker *health.Tracker

	mu      sync.Mutex
	waiting map[string][]beat
	// failingSince is zero while the last batch arrived.
	failingSince time.Time
}

type beat struct {
	run uint64
	at  time.Time
}

// NewRelay returns a relay that gives heartbeats straight to tracker while this member leads.
func NewRelay(links *Links, s *store.Store, tracker *health.Tracker) *Relay {
	return &Relay{links: links, store: s, tracker: tracker, waiting: map[string][]beat{}}
}

// Beat takes one heartbeat.
func (r *Relay) Beat(id string, run uint64) error {
	if r.store.Leading() {
		r.tracker.Beat(id, run, 0)
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	beats := slices.DeleteFunc(r.waiting[id], func(b beat) bool { return b.run == run })
	r.waiting[id] = append(beats[max(0, len(beats)+1-runsPerNode):], beat{run, time.Now()})
	if !r.failingSince.IsZero() && time.Since(r.failingSince) > brokenAfter {
		return fault.New(fault.NotServing, "this member cannot reach the leader; try another")
	}
	return nil
}

// Run sends the batches until ctx ends. The store must have loaded.
func (r *Relay) Run(ctx context.Context) {
	for wait.Sleep(ctx, min(maxRelayDelay, r.store.Cluster().HeartbeatInterval()/4)) {
		r.flush(ctx)
	}
}

func (r *Relay) flush(ctx context.Context) {
	r.mu.Lock()
	batch := r.waiting
	r.waiting = map[string][]beat{}
	r.mu.Unlock()
	if len(batch) > 0 {
		started := time.Now()
		r.recordOutcome(batch, started, r.send(ctx, batch))
	}
}

// recordOutcome keeps a batch that failed for the next try, except where a node has been heard again.
func (r *Relay) recordOutcome(batch map[string][]beat, started time.Time, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.failingSince = time.Time{}
		return
	}
	if r.failingSince.IsZero() {
		r.failingSince = started
	}
	for id, beats := range batch {
		if r.waiting[id] == nil {
			r.waiting[id] = beats
		}
	}
}

func (r *Relay) send(ctx context.Context, batch map[string][]beat) error {
	var all []*peerv1.RelayHeartbeatsRequest_Heartbeat
	for id, beats := range batch {
		for _, b := range beats {
			all = append(all, &peerv1.RelayHeartbeatsRequest_Heartbeat{NodeId: id, RunId: b.run, Age: int64(time.Since(b.at))})
		}
	}
	if r.store.Leading() {
		r.Receive(all)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return r.links.AskLeader(ctx, func(ctx context.Context, leader peerv1.PeerServiceClient) error {
		for part := range slices.Chunk(all, perCall) {
			if _, err := leader.RelayHeartbeats(ctx, &peerv1.RelayHeartbeatsRequest{Heartbeats: part, FeatureLevel: uint32(node.SupportedLevel)}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Receive is the leader's end of the relay.
func (r *Relay) Receive(heartbeats []*peerv1.RelayHeartbeatsRequest_Heartbeat) {
	for _, h := range heartbeats {
		r.tracker.Beat(h.GetNodeId(), h.GetRunId(), time.Duration(h.GetAge()))
	}
}
