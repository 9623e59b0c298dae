package web

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// The members have no stream, so they are polled. That also unmasks a cluster that is frozen rather than quiet.
	pollEvery = 2 * time.Second
	callLimit = 5 * time.Second
)

// fleet is the one copy of the cluster that all pages share.
type fleet struct {
	mu   sync.Mutex
	rows map[string]*row
	// health is nil until the cluster has sent it all. It may run ahead of rows.
	health  map[string]curatorv1.Health
	synced  bool // rows has been complete at least once
	cluster *clusterView
	// Why the node stream and the poll are failing, if they are.
	streamErr, pollErr error
	// heard is when all was last known to be current.
	heard time.Time
	ended string
	// changed is closed and replaced after each change, so that no page can hold up the cluster's streams.
	changed chan struct{}
}

func newFleet() *fleet {
	return &fleet{rows: map[string]*row{}, changed: make(chan struct{}), heard: time.Now()}
}

func (f *fleet) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

// follow keeps f current until ctx ends or access is lost.
func (f *fleet) follow(ctx context.Context, c *client.Client) error {
	cache := client.NewCache(c, client.CacheOptions{
		OnUpdate:     f.applyNodes,
		OnDisconnect: func(err error) { f.update(func() { f.streamErr = err }) },
	})
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return cache.Run(ctx) })
	tasks.Go(func() error { return c.FollowHealth(ctx, f.applyHealth) })
	tasks.Go(func() error {
		for {
			f.poll(ctx, c)
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(pollEvery):
			}
		}
	})
	return tasks.Wait()
}

func (f *fleet) applyNodes(update client.Update) {
	f.update(func() {
		for _, removal := range update.Removed {
			delete(f.rows, removal.Node.GetId())
			delete(f.health, removal.Node.GetId())
		}
		for _, n := range update.Changed {
			f.rows[n.GetId()] = newRow(n, f.health[n.GetId()])
		}
		if update.Synced {
			f.synced, f.streamErr = true, nil
		}
	})
}

func (f *fleet) applyHealth(changes map[string]curatorv1.Health, whole bool) {
	refresh := func(id string) {
		health := cmp.Or(f.health[id], curatorv1.Health_HEALTH_UNKNOWN)
		if r := f.rows[id]; r != nil && r.node.GetHealth() != health {
			f.rows[id] = newRow(r.node, health)
		}
		if health == curatorv1.Health_HEALTH_UNKNOWN {
			delete(f.health, id) // A deleted node's last report may come after its removal.
		}
	}
	f.update(func() {
		affected := maps.Keys(changes)
		if whole {
			f.health, affected = map[string]curatorv1.Health{}, maps.Keys(f.rows)
		}
		maps.Copy(f.health, changes)
		for id := range affected {
			refresh(id)
		}
	})
}

func (f *fleet) poll(ctx context.Context, c *client.Client) {
	limited, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	info, err := c.Management().GetClusterInfo(limited, &curatorv1.GetClusterInfoRequest{})
	if ctx.Err() != nil {
		return
	}
	f.update(func() {
		if f.pollErr = err; err != nil {
			return
		}
		if f.cluster = viewCluster(info); f.streamErr == nil {
			f.heard = time.Now()
		}
	})
}

// end makes the next frame of each page its last. A nil err is an ordinary stop.
func (f *fleet) end(err error) {
	f.update(func() {
		if f.ended = "curatorctl ui was stopped"; err != nil {
			f.ended = status.Convert(err).Message()
		}
	})
}

type clusterView struct {
	Name              string       `json:"name"`
	Leader            string       `json:"leader"`
	FailuresTolerated uint32       `json:"failures_tolerated"`
	Alarms            []string     `json:"alarms,omitempty"`
	Members           []memberView `json:"members"`
}

type memberView struct {
	NodeID   string `json:"node_id"`
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Voter    bool   `json:"voter"`
	Healthy  bool   `json:"healthy"`
	Problem  string `json:"problem,omitempty"`
}

func viewCluster(info *curatorv1.GetClusterInfoResponse) *clusterView {
	v := &clusterView{
		Name: info.GetName(), Leader: info.GetLeader(), FailuresTolerated: info.GetFailuresTolerated(),
		Alarms: info.GetAlarms(), Members: []memberView{},
	}
	for _, m := range info.GetMembers() {
		v.Members = append(v.Members, memberView{m.GetNodeId(), m.GetName(), m.GetEndpoint(), m.GetVoter(), m.GetHealthy(), m.GetProblem()})
	}
	return v
}
