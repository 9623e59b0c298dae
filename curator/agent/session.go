package agent

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// listeningPause is the longest wait between two calls that the leader has asked to wait.
const listeningPause = 2 * time.Second

// session is the agent's use of one key. It lasts through outages, and has three goroutines: one watches the node,
// one sends heartbeats, and Run's own makes every decision and every other call.
type session struct {
	*agent
	conn   *client.Client
	nodeID string
	key    identity.Fingerprint
	self   *client.Cache
	// end stops the session. The first cause counts.
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	// resynced is set when the watch has (re)connected, after which the record may be from a backup.
	resynced atomic.Bool
	// route is the local address of the connection.
	route atomic.Pointer[netip.Addr]
	// beating says whether to send heartbeats, and a token in beatNow asks for one at once.
	beating atomic.Bool
	beatNow chan struct{}
	// forced says that the node was forced out, and has yet to confirm its clean-up.
	forced atomic.Bool

	// seen is the node of the last pass, and sleep how soon the pass under way wants the next.
	seen  *curatorv1.Node
	sleep time.Duration

	published     publishProgress
	mesh          meshProgress
	eraseProgress progressReport
	retries       struct{ save, nodeFile, identity, hardware, rollback, commit, rotate, begin, report, reboot retry }
}

// runSession returns why the session ended, once its goroutines have.
func (a *agent) runSession(ctx context.Context, conn *client.Client) error {
	st := a.folder.State()
	key, err := identity.ParseKey([]byte(st.Key))
	if err != nil {
		return err
	}
	link, err := a.confirmIdentity(ctx, conn)
	if err != nil {
		return err
	}

	s := &session{agent: a, conn: conn, nodeID: st.NodeID, key: key.Fingerprint(), beatNow: make(chan struct{}, 1)}
	s.noteRoute(link)
	ctx, s.end = context.WithCancelCause(ctx)
	defer s.workers.Wait()
	s.startWatch(ctx)
	s.workers.Go(func() { s.sendHeartbeats(ctx) })

	timer := time.NewTimer(recheckInterval)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-a.wake:
		case <-timer.C:
		case result := <-a.slot.ended:
			a.hookEnded(result)
		}
		s.sleep = recheckInterval
		s.reconcile(ctx)
		s.reportProgress(ctx)
		timer.Reset(s.sleep)
	}
	return context.Cause(ctx)
}

// confirmIdentity makes sure that the key is the saved node's, and returns the connection on which the cluster said so.
func (a *agent) confirmIdentity(ctx context.Context, conn *client.Client) (*peer.Peer, error) {
	if link := a.registeredOn; link != nil {
		a.registeredOn = nil
		return link, nil
	}
	var link peer.Peer
	who, err := a.whoAmI(ctx, conn, grpc.Peer(&link))
	if id := a.folder.State().NodeID; err == nil && who.GetNodeId() != id {
		err = fmt.Errorf("%s is for node %s, but its key belongs to %s (%s); put back a good copy, or empty the folder and enrol again",
			a.folder.Path(statefile.Name), id, who.GetName(), who.GetNodeId())
	}
	return &link, err
}

func (s *session) startWatch(ctx context.Context) {
	var lost atomic.Bool
	s.self = client.NewCache(s.conn, client.CacheOptions{
		Node: s.nodeID, CarryHeartbeats: true,
		OnUpdate: func(u client.Update) {
			if u.Synced {
				wasLost, outage := lost.Swap(false), s.outage.Swap(nil)
				if wasLost || outage != nil {
					s.log.Info("connected to the cluster")
				}
				s.resynced.Store(true)
				signal(s.beatNow)
			}
			signal(s.wake)
		},
		OnDisconnect: func(err error) {
			if !lost.Swap(true) {
				s.log.Info("lost the connection to the cluster", "error", err)
			}
		},
	})
	s.workers.Go(func() {
		// The cache gives up on any refusal. Only one of them means that the agent should.
		s.end(s.keepWatching(ctx))
	})
}

func (s *session) keepWatching(ctx context.Context) error {
	var r retry
	for {
		err := s.self.Run(ctx)
		if ctx.Err() != nil || client.Reason(err) == fault.UnknownIdentity {
			return err
		}
		r.failed(s.log, "cannot watch this node", err)
		wait.Sleep(ctx, r.wait())
	}
}

// due reports whether r allows a try now. If not, it arranges a pass for when it does.
func (s *session) due(r *retry) bool {
	left := r.wait()
	if left > 0 {
		s.sleep = min(s.sleep, left)
	}
	return left == 0
}

// try does a job once if it is due, and reports whether it is now done. If not, a later pass comes back to it.
func (s *session) try(ctx context.Context, r *retry, what string, job func(context.Context) error) bool {
	if ctx.Err() != nil || !s.due(r) {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := job(limited)
	switch reason := client.Reason(err); {
	case err == nil:
		r.reset()
		return true
	case reason == fault.UnknownIdentity:
		s.end(err)
	case reason == fault.WrongState:
		// The leader may be listening for a second machine, and no change of the record will say when it is done.
		s.log.Debug(what, "error", err)
		r.putOffAtMost(listeningPause)
	case ctx.Err() != nil, reason == fault.Denied, reason == fault.Held, reason == fault.OtherHardware,
		r == &s.retries.hardware && status.Code(err) == codes.Unimplemented:
		// The node has moved on since the version that this pass acts on, as the watch is about to show. Or the member is
		// too old to bind it, and the agent goes by what it has saved.
		s.log.Debug(what, "error", err)
		r.putOff()
	default:
		r.failed(s.log, what, err)
	}
	s.sleep = min(s.sleep, r.wait())
	return false
}
