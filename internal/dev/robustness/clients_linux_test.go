package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// subject is a name that clients contend for, with the key of its machine.
type subject struct {
	name  string
	conns map[*member]*grpc.ClientConn
	// version is the latest that any client saw, for conditional writes.
	version atomic.Uint64
	// unknown counts the writes with that outcome.
	unknown atomic.Int32
}

func (c *cluster) newSubject(name string) *subject {
	s, key := &subject{name: name, conns: map[*member]*grpc.ClientConn{}}, identity.NewKey()
	for _, m := range c.members {
		s.conns[m] = m.dialPlain(key.SelfSigned(), key.PEM())
	}
	c.t.Cleanup(s.close)
	return s
}

func (s *subject) close() {
	for _, conn := range s.conns {
		_ = conn.Close()
	}
}

// caller makes one call at a time: pinned to a member with plain gRPC, or else through the client library.
type caller struct {
	name    string
	pinned  *member
	library *client.Client
	// streams says that the library sends the changes on a stream.
	streams bool
}

var (
	operatorVerbs = weighted(map[verb]int{read: 12, label: 20, hold: 2, release: 4, decommission: 5, cancel: 3, remove: 2})
	// The library repeats a node's calls, which are idempotent, so one of them could be several operations.
	pinnedVerbs = slices.Concat(operatorVerbs, weighted(map[verb]int{register: 10, commit: 8, begin: 5, finish: 2}))
	groups      = []string{"a", "b"}
	// Some calls are given up half way, and some outlast a fault.
	deadlines = []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, time.Second, time.Second, 3 * time.Second, 10 * time.Second}
)

// maxUnsure is how many writes with an unknown outcome a caller makes before it only reads until it gets an answer.
// Each one widens the checker's search.
const maxUnsure = 3

// For the same reason, callers stop giving up early on a name with manyUnknown, and only read one with twice as many.
const manyUnknown = 20

// pace is the longest pause between two calls of one caller.
type pace time.Duration

const (
	rushed = pace(0)
	normal = pace(40 * time.Millisecond)
	// idle saves the processors while the test only waits.
	idle = pace(400 * time.Millisecond)
)

func (r *run) setPace(p pace) { r.pause.Store(int64(p)) }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit))).Round(time.Millisecond)
}

func weighted[T ~string](weights map[T]int) (list []T) {
	for item, weight := range weights {
		list = append(list, slices.Repeat([]T{item}, weight)...)
	}
	slices.Sort(list)
	return list
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// startCallers has every caller work on the subjects, until the returned function has waited for their last calls.
func (r *run) startCallers(round int, subjects []*subject) (stop func()) {
	ctx, end := context.WithCancel(r.ctx)
	var working sync.WaitGroup
	r.setPace(normal)
	for _, c := range r.callers {
		random, verbs := r.random(fmt.Sprint(c.name, round)), operatorVerbs
		if c.pinned != nil {
			verbs = pinnedVerbs
		}
		working.Go(func() {
			for n, unsure := 0, 0; ctx.Err() == nil; n++ {
				sleep(ctx, time.Duration(random.Float64()*float64(r.pause.Load())))
				s, req := pick(random, subjects), request{verb: pick(random, verbs)}
				if req.verb == label || req.verb == register {
					req.value, req.group = fmt.Sprintf("%d.%s.%d", round, c.name, n), pick(random, groups)
				}
				if random.IntN(3) == 0 && req.verb != read && slices.Contains(operatorVerbs, req.verb) {
					req.expect = s.version.Load()
				}
				deadline := pick(random, deadlines)
				if s.unknown.Load() >= manyUnknown {
					deadline = slices.Max(deadlines)
				}
				if unsure == maxUnsure || s.unknown.Load() >= 2*manyUnknown {
					req = request{verb: read}
				}
				switch r.call(c, s, req, deadline).outcome {
				case answered:
					unsure = 0
				case unknown:
					unsure++
					s.unknown.Add(1)
				case void:
				}
			}
		})
	}
	r.tasks.Go(working.Wait)
	return func() {
		end()
		working.Wait()
	}
}

// call makes one call and puts it in the history.
func (r *run) call(c caller, s *subject, req request, deadline time.Duration) operation {
	ctx, cancel := context.WithTimeout(r.ctx, deadline)
	defer cancel()
	var (
		operator, machine grpc.ClientConnInterface = c.library, nil
		receiver          peer.Peer
		options           []grpc.CallOption
	)
	if c.streams {
		operator = c.library.Streamed()
	}
	if c.pinned != nil {
		operator, machine = c.pinned.conn, s.conns[c.pinned]
		options = []grpc.CallOption{grpc.WaitForReady(true), grpc.Peer(&receiver)}
	}
	o := operation{request: req, via: c.name, outcome: answered, called: r.history.now()}
	n, err := r.send(ctx, curatorv1.NewManagementServiceClient(operator), curatorv1.NewCuratorServiceClient(machine), s.name, req, options)
	o.returned, o.refusal = r.history.now(), client.Reason(err)

	switch code := status.Code(err); {
	case err == nil:
		o.record = recordOf(n)
		s.version.Store(o.record.version)
	case o.refusal == fault.NotServing, o.refusal == fault.Overloaded:
		o.outcome = void
	case req.verb == begin && strings.Contains(err.Error(), "still listening"):
		o.outcome = void // a new leader has put it off, whatever the record says
	case code == codes.Unavailable, code == codes.DeadlineExceeded, code == codes.Canceled:
		o.outcome = unknown
		if req.verb == read || c.pinned != nil && receiver.Addr == nil {
			o.outcome = void
		}
	case o.refusal == fault.None:
		r.fail(fmt.Errorf("%v failed without a reason: %w", o, err))
	}
	r.history.add(s.name, o)
	return o
}

func (r *run) send(ctx context.Context, operator curatorv1.ManagementServiceClient, machine curatorv1.CuratorServiceClient,
	name string, req request, options []grpc.CallOption,
) (*curatorv1.Node, error) {
	switch req.verb {
	case read:
		return nodeIn(operator.GetNode(ctx, &curatorv1.GetNodeRequest{Id: name}, options...))
	case label:
		pairs := []*curatorv1.Label{{Key: valueKey, Value: req.value}, {Key: groupKey, Value: req.group}}
		return nodeIn(operator.SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{Id: name, ExpectedVersion: req.expect, Upsert: pairs}, options...))
	case hold:
		return nodeIn(operator.HoldNode(ctx, &curatorv1.HoldNodeRequest{Id: name, ExpectedVersion: req.expect, Hold: &curatorv1.Hold{Name: "drain"}}, options...))
	case release:
		return nodeIn(operator.ReleaseNode(ctx, &curatorv1.ReleaseNodeRequest{Id: name, ExpectedVersion: req.expect, Hold: "drain"}, options...))
	case decommission:
		return nodeIn(operator.DecommissionNode(ctx, &curatorv1.DecommissionNodeRequest{Id: name, ExpectedVersion: req.expect}, options...))
	case cancel:
		return nodeIn(operator.CancelDecommission(ctx, &curatorv1.CancelDecommissionRequest{Id: name, ExpectedVersion: req.expect}, options...))
	case remove:
		_, err := operator.DeleteNode(ctx, &curatorv1.DeleteNodeRequest{Id: name, ExpectedVersion: req.expect, Force: true}, options...)
		return nil, err
	case register:
		life := []*curatorv1.Label{{Key: lifeKey, Value: req.value}}
		return nodeIn(machine.Register(ctx, &curatorv1.RegisterRequest{Ticket: r.nodeTicket, Name: name, Labels: life}, options...))
	case commit:
		return nodeIn(machine.Commit(ctx, &curatorv1.CommitRequest{}, options...))
	case begin:
		return nodeIn(machine.BeginDecommission(ctx, &curatorv1.BeginDecommissionRequest{}, options...))
	case finish:
		done := &curatorv1.ReportCleanupRequest_Success{Success: curatorv1.Cleanup_CLEANUP_DONE}
		return nodeIn(machine.ReportCleanup(ctx, &curatorv1.ReportCleanupRequest{Result: done}, options...))
	}
	panic(req.verb)
}

func nodeIn[R interface{ GetNode() *curatorv1.Node }](reply R, err error) (*curatorv1.Node, error) {
	return reply.GetNode(), err
}

// insist repeats a call until it is answered. Each try is an operation, with a value of its own.
func (r *run) insist(c caller, s *subject, req request) (o operation) {
	r.until(fmt.Sprintf("%s to %s %s", c.name, req.verb, s.name), func(context.Context) error {
		if req.verb == label || req.verb == register {
			req.value, req.group = r.uniqueValue(), groups[0]
		}
		o = r.call(c, s, req, patience/4)
		if o.outcome != answered {
			return fmt.Errorf("the last try was %v", o)
		}
		return nil
	})
	return o
}
