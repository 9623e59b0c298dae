package peer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/load"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

const (
	maxRelayDelay = 250 * time.Millisecond
	relayTimeout  = 2 * time.Second
	// idleInterval is how often a follower calls with nothing to relay, to learn whether it still can.
	idleInterval = 750 * time.Millisecond
	// perCall keeps a call below the limit on requests.
	perCall = 10_000
	// runsPerNode is enough to show the leader a clone, and bounds what one node can make a member keep.
	runsPerNode = 3
	// The leader's note that a member is busy holds for one part in excusedShare of the heartbeat time-out.
	excusedShare = 10
)

// Relay gets the heartbeats that this member receives to the leader, in batches.
type Relay struct {
	links   *Links
	store   *store.Store
	tracker *health.Tracker
	meter   *load.Meter
	reach   reach
	// busy is set while the leader has yet to hear that this member was too busy to listen.
	busy atomic.Bool
	// excused is when this member last said so to a leader that took note, or nil.
	excused atomic.Pointer[time.Time]
	// Only Run uses these. arrived is when the last batch that arrived was sent.
	arrived time.Time
	// heardBy is the latest time until which an agent of this member may be silent, under the settings that it was last told.
	// oldSettings is set while that is later than the present settings allow.
	heardBy     time.Time
	oldSettings bool

	mu      sync.Mutex
	waiting map[string][]beat
}

type beat struct {
	run uint64
	at  time.Time
}

// NewRelay returns a relay that gives heartbeats straight to tracker while this member leads.
func NewRelay(links *Links, s *store.Store, tracker *health.Tracker, meter *load.Meter) *Relay {
	return &Relay{links: links, store: s, tracker: tracker, meter: meter, waiting: map[string][]beat{}}
}

// Beat takes one heartbeat.
func (r *Relay) Beat(id string, run uint64) {
	if r.store.Leading() {
		r.tracker.Beat(id, run, 0)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	beats := slices.DeleteFunc(r.waiting[id], func(b beat) bool { return b.run == run })
	r.waiting[id] = append(beats[max(0, len(beats)+1-runsPerNode):], beat{run, time.Now()})
}

// NoteBusy says that this member is too busy to hear every node.
func (r *Relay) NoteBusy() {
	if r.store.Leading() {
		r.Receive(nil, true)
		r.excused.Store(new(time.Now()))
	} else {
		r.busy.Store(true)
	}
}

// Excused reports whether the leader has just noted that this member is busy. Only then may it ask for fewer heartbeats:
// a leader that does not know would take the silence for a time-out, and approve the clean-up of a silent machine's copy.
func (r *Relay) Excused() bool {
	at := r.excused.Load()
	return at != nil && time.Since(*at) < r.store.Cluster().HeartbeatTimeout()/excusedShare
}

// Run sends the batches until ctx ends. The store must have loaded.
func (r *Relay) Run(ctx context.Context) {
	for wait.Sleep(ctx, min(maxRelayDelay, r.store.Cluster().HeartbeatInterval()/4)) {
		cluster := r.store.Cluster()
		r.noteAllowedSilence(cluster.BusyHeartbeatInterval() + cluster.HeartbeatTimeout())
		r.flush(ctx, cluster.HeartbeatTimeout())
	}
}

// noteAllowedSilence takes the longest silence that the present settings allow an agent. After they are lowered, agents keep
// the old ones until their next heartbeat, and a leader that has restarted since does not know of them. So this member
// reports itself as busy for that long, which makes the leader wait.
func (r *Relay) noteAllowedSilence(silence time.Duration) {
	by := time.Now().Add(silence)
	if r.oldSettings = by.Before(r.heardBy); !r.oldSettings {
		r.heardBy = by
	}
}

// flush keeps a batch that failed for the next try, except where a node has been heard again.
func (r *Relay) flush(ctx context.Context, heartbeatTimeout time.Duration) {
	r.mu.Lock()
	batch := r.waiting
	r.waiting = map[string][]beat{}
	r.mu.Unlock()
	busy, started := r.busy.Swap(false), time.Now()
	if len(batch) == 0 && !busy && started.Sub(r.arrived) < idleInterval {
		return
	}
	r.reach.calling(r.meter, heartbeatTimeout)
	err := r.send(ctx, batch, busy)
	if err == nil || fault.ReasonOf(err) == fault.Overloaded {
		r.reach.answered()
	}
	if err == nil {
		r.arrived = started
		return
	}
	if busy {
		r.busy.Store(true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, beats := range batch {
		if r.waiting[id] == nil {
			r.waiting[id] = beats
		}
	}
}

func (r *Relay) send(ctx context.Context, batch map[string][]beat, busy bool) error {
	var all []*peerv1.RelayHeartbeatsRequest_Heartbeat
	for id, beats := range batch {
		for _, b := range beats {
			all = append(all, &peerv1.RelayHeartbeatsRequest_Heartbeat{NodeId: id, RunId: b.run, Age: int64(time.Since(b.at))})
		}
	}
	if r.store.Leading() {
		r.Receive(all, busy)
		return nil
	}
	ctx, cancel := r.meter.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return r.links.AskLeader(ctx, func(ctx context.Context, leader peerv1.PeerServiceClient) error {
		for first := 0; first == 0 || first < len(all); first += perCall {
			request := &peerv1.RelayHeartbeatsRequest{Heartbeats: all[first:min(first+perCall, len(all))], FeatureLevel: uint32(node.SupportedLevel), Busy: busy || r.oldSettings}
			sent := time.Now()
			reply, err := leader.RelayHeartbeats(ctx, request)
			if err != nil {
				return err
			}
			if busy && reply.GetNotedBusy() {
				r.excused.Store(&sent)
			}
		}
		return nil
	})
}

// Receive is the leader's end of the relay.
func (r *Relay) Receive(heartbeats []*peerv1.RelayHeartbeatsRequest_Heartbeat, busy bool) {
	if busy {
		r.tracker.NoteBusy(r.store.Cluster().BusyHeartbeatInterval())
	}
	for _, h := range heartbeats {
		r.tracker.Beat(h.GetNodeId(), h.GetRunId(), time.Duration(h.GetAge()))
	}
}
