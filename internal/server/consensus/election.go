package consensus

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// leaseSeconds is the least that etcd grants with its default settings.
	leaseSeconds = 2
	// recheckInterval is how long the watch of an external etcd is trusted. One on a frozen endpoint is silent.
	recheckInterval = time.Second
)

var errOutrun = errors.New("another member has claimed the leadership")

// Candidate is a member that wants to lead, as the leader key stores it.
type Candidate struct {
	ID       string `json:"id"`
	Endpoint string `json:"endpoint"`
}

// Term is one spell of leadership. Only its fence makes it safe: Done can come late.
type Term struct {
	fence    clientv3.Cmp
	ctx      context.Context
	end      context.CancelFunc
	finished chan struct{}
}

// Fence holds until the next claim, by anyone. Every transaction of the term must compare it.
func (t *Term) Fence() clientv3.Cmp { return t.fence }

// Done is closed when the term is known to be over.
func (t *Term) Done() <-chan struct{} { return t.ctx.Done() }

// Resign ends the term, in two seconds at most. With an external etcd it frees the leadership for others. With an
// embedded one that stays with raft's leader; see [Etcd.StepDown].
func (t *Term) Resign() {
	t.end()
	<-t.finished
}

// Campaign blocks until c leads. It fails only when ctx ends, or e is closed or removed. The term outlives ctx.
// Each call claims anew, so once it returns no transaction of an earlier term can land.
//
// With an embedded etcd the leader is whoever leads raft, so a failover costs one election and no lease.
func (e *Etcd) Campaign(ctx context.Context, c Candidate) (*Term, error) {
	ctx, cancel := e.bind(ctx)
	defer cancel()
	stand := e.standWithLease
	if e.Embedded() {
		stand = e.standAsRaftLeader
	}
	for ctx.Err() == nil {
		term, err := stand(ctx, c)
		if err == nil {
			return term, nil
		}
		e.log.Debug("not elected", "error", err)
		sleep(ctx, retryPause)
	}
	return nil, context.Cause(ctx)
}

func (e *Etcd) standAsRaftLeader(ctx context.Context, c Candidate) (*Term, error) {
	m := e.member
	changed := m.server.LeaderChangedNotify()
	for !m.isLeader() {
		select {
		case <-changed:
			changed = m.server.LeaderChangedNotify()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if m.leaving.Load() {
		return nil, ErrClosed
	}
	ctx, cancel := e.attemptContext(ctx)
	defer cancel()
	current, _, err := e.readClaim(ctx)
	if err != nil {
		return nil, err
	}
	if !m.isLeader() {
		return nil, errOutrun
	}
	revision, err := e.claim(ctx, c, current.GetModRevision(), clientv3.NoLease)
	if err != nil {
		return nil, err
	}
	return e.begin(revision, clientv3.NoLease, func(ctx context.Context) {
		// etcd announces a new leader, but not the loss of one.
		for m.isLeader() {
			select {
			case <-changed:
				return
			case <-ctx.Done():
				return
			case <-time.After(raftTick):
			}
		}
	}), nil
}

func (e *Etcd) standWithLease(ctx context.Context, c Candidate) (*Term, error) {
	var current *mvccpb.KeyValue
	e.followClaims(ctx, func(kv *mvccpb.KeyValue) bool {
		current = kv
		return kv != nil && candidateIn(kv).ID != c.ID
	})
	ctx, cancel := e.attemptContext(ctx)
	defer cancel()
	granted := time.Now()
	lease, err := e.Client.Grant(ctx, leaseSeconds)
	if err != nil {
		return nil, err
	}
	revision, err := e.claim(ctx, c, current.GetModRevision(), lease.ID)
	if err != nil {
		e.revoke(lease.ID) // the claim may have landed, or may yet
		return nil, err
	}
	return e.begin(revision, lease.ID, func(ctx context.Context) { e.keepAlive(ctx, lease, granted) }), nil
}

// claim replaces the claim that was just read, and no other, so that one that arrives late deposes nobody.
func (e *Etcd) claim(ctx context.Context, c Candidate, replaces int64, lease clientv3.LeaseID) (int64, error) {
	value, err := json.Marshal(c)
	if err != nil {
		return 0, err
	}
	resp, err := e.Client.Txn(ctx).
		If(e.fence(replaces)).
		Then(clientv3.OpPut(e.leaderKey(), string(value), clientv3.WithLease(lease))).
		Commit()
	if err != nil {
		return 0, err
	}
	if !resp.Succeeded {
		return 0, errOutrun
	}
	return resp.Header.GetRevision(), nil
}

// begin starts a term that lasts while hold runs and the claim at revision stands.
func (e *Etcd) begin(revision int64, lease clientv3.LeaseID, hold func(context.Context)) *Term {
	t := &Term{fence: e.fence(revision), finished: make(chan struct{})}
	t.ctx, t.end = context.WithCancel(e.life)
	started := e.spawn(func() {
		defer close(t.finished)
		held := make(chan struct{})
		go func() {
			defer close(held)
			hold(t.ctx)
			t.end()
		}()
		e.followClaims(t.ctx, func(kv *mvccpb.KeyValue) bool { return kv.GetModRevision() == revision })
		t.end()
		<-held
		if lease != clientv3.NoLease {
			e.revoke(lease)
		}
	})
	if !started {
		close(t.finished)
	}
	return t
}

// keepAlive returns when the lease may have run out. Renewals overlap, and each goes to the next endpoint, so
// neither a slow etcd nor one frozen endpoint costs the term.
func (e *Etcd) keepAlive(ctx context.Context, lease *clientv3.LeaseGrantResponse, granted time.Time) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	ttl := time.Duration(lease.TTL) * time.Second
	expiry := time.AfterFunc(time.Until(granted.Add(ttl)), lost)
	defer expiry.Stop()
	var mu sync.Mutex
	latest := granted.Add(ttl)
	for sleep(ctx, ttl/8) {
		renewals.Go(func() {
			until := time.Now().Add(ttl)
			ctx, cancel := context.WithDeadline(ctx, until)
			defer cancel()
			_, err := e.Client.KeepAliveOnce(ctx, lease.ID)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && until.After(latest) {
				latest = until
				expiry.Reset(time.Until(until))
			}
		})
	}
}

// revoke has a context of its own, because the term's has ended. If it fails, the lease runs out.
func (e *Etcd) revoke(lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	_, _ = e.Client.Revoke(ctx, lease)
}

// ObserveLeader reports the current claim and each later one, or the zero Candidate while there is none, until ctx
// or e ends. After an outage it reports only the latest. A claim does not prove that its maker is alive.
func (e *Etcd) ObserveLeader(ctx context.Context, report func(Candidate)) {
	ctx, cancel := e.bind(ctx)
	defer cancel()
	last := int64(-1)
	e.followClaims(ctx, func(kv *mvccpb.KeyValue) bool {
		if kv.GetModRevision() != last {
			last = kv.GetModRevision()
			report(candidateIn(kv))
		}
		return true
	})
}

// followClaims shows the leader key, or nil if it is absent, to more until that returns false or ctx ends. It may
// repeat itself, but never goes back.
func (e *Etcd) followClaims(ctx context.Context, more func(*mvccpb.KeyValue) bool) {
	for ctx.Err() == nil {
		try, cancel := e.attemptContext(ctx)
		kv, revision, err := e.readClaim(try)
		cancel()
		if err == nil && (!more(kv) || !e.watchClaims(ctx, revision, more)) {
			return
		}
		sleep(ctx, retryPause/4)
	}
}

// watchClaims returns false if more did, and true if the key must be read again.
func (e *Etcd) watchClaims(ctx context.Context, after int64, more func(*mvccpb.KeyValue) bool) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !e.Embedded() {
		defer time.AfterFunc(recheckInterval, cancel).Stop()
	}
	for resp := range e.Client.Watch(ctx, e.leaderKey(), clientv3.WithRev(after+1)) {
		for _, event := range resp.Events {
			kv := event.Kv
			if event.Type == clientv3.EventTypeDelete {
				kv = nil
			}
			if !more(kv) {
				return false
			}
		}
	}
	return true
}

func (e *Etcd) readClaim(ctx context.Context) (kv *mvccpb.KeyValue, revision int64, err error) {
	resp, err := e.Client.Get(ctx, e.leaderKey())
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Kvs) > 0 {
		kv = resp.Kvs[0]
	}
	return kv, resp.Header.GetRevision(), nil
}

func (e *Etcd) leaderKey() string { return e.Prefix + "leader" }

func (e *Etcd) fence(revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(e.leaderKey()), "=", revision)
}

// candidateIn returns the zero Candidate for an absent or unreadable claim.
func candidateIn(kv *mvccpb.KeyValue) Candidate {
	var c Candidate
	if json.Unmarshal(kv.GetValue(), &c) != nil {
		return Candidate{}
	}
	return c
}
