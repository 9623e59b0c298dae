package agent

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// firstInterval serves until a reply gives the cluster's own.
	firstInterval = 5 * time.Second
	// minBeatTimeout keeps a very short interval from failing every heartbeat on a busy machine.
	minBeatTimeout = 2 * time.Second
	// outagePause is the interval while no member answers. The watch asks for a heartbeat as soon as it is back.
	outagePause = 30 * time.Second
)

func (s *session) setBeating(on bool) {
	if was := s.beating.Swap(on); on && !was {
		signal(s.beatNow)
	}
}

// sendHeartbeats waits for nothing but its own calls, so that no hook and no slow disk can make the node time out.
func (s *session) sendHeartbeats(ctx context.Context) {
	interval := firstInterval
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var r retry
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.beatNow:
		case <-timer.C:
		}
		if !s.beating.Load() {
			continue
		}
		start := time.Now()
		resp, err := s.heartbeat(ctx, max(interval, minBeatTimeout))
		pause := interval
		switch reason := client.Reason(err); {
		case err == nil:
			r.reset()
			if given := resp.GetInterval().AsDuration(); given > 0 {
				interval, pause = given, given
			}
		case reason == fault.UnknownIdentity:
			s.end(err)
		case !s.self.Synced() && s.outage.Load() != nil:
			pause = max(interval, outagePause)
		case ctx.Err() != nil, reason == fault.Denied, !s.self.Synced():
			// The watch shows the new state, or has logged the outage and will ask for a heartbeat when it ends.
		default:
			r.failed(s.log, "a heartbeat failed", err)
			pause = min(interval, r.wait())
		}
		timer.Reset(pause - time.Since(start))
	}
}

func (s *session) heartbeat(ctx context.Context, limit time.Duration) (*curatorv1.HeartbeatResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var link peer.Peer
	resp, err := s.api(s.conn).Heartbeat(ctx, &curatorv1.HeartbeatRequest{RunId: s.runID, AwaitingCleanup: s.forced.Load()}, grpc.Peer(&link))
	if err == nil && s.noteRoute(&link) {
		signal(s.wake)
	}
	return resp, err
}

// newRunID is never 0. Its upper half lets the cluster tell a restart of the agent from another machine. Without a
// boot id, each start must count as another machine.
func newRunID(bootID []byte) uint64 {
	if bootID == nil {
		return rand.Uint64() | 1
	}
	return uint64(crc32.ChecksumIEEE(bootID))<<32 | uint64(rand.Uint32()|1)
}
