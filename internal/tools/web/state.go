package web

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// The members have no stream, so they are polled. That also unmasks a cluster that is frozen rather than quiet.
	pollEvery = 2 * time.Second
	callLimit = 5 * time.Second
)

// state is the one copy of the cluster that all pages share.
type state struct {
	view *fleet.View

	mu   sync.Mutex
	rows map[string]*row
	// loaded says that rows has been complete, health included, at least once.
	loaded  bool
	cluster *clusterView
	// Why the node stream and the poll are failing, if they are.
	streamErr, pollErr error
	// heard is when all was last known to be current.
	heard time.Time
	ended string
	// changed is closed and replaced after each change, so that no page can hold up the cluster's streams.
	changed chan struct{}
}

func newState() *state {
	f := &state{rows: map[string]*row{}, changed: make(chan struct{}), heard: time.Now()}
	f.view = fleet.NewView(f.refresh)
	return f
}

// refresh makes the rows of these nodes anew.
func (f *state) refresh(ids []string) {
	f.update(func() {
		if !f.loaded && f.view.Loaded() {
			// The other stream's ids may not have come here yet.
			f.loaded = true
			for _, n := range f.view.List() {
				ids = append(ids, n.GetId())
			}
		}
		for _, id := range ids {
			if n := f.view.WithHealth(id); n != nil {
				f.rows[id] = newRow(n)
			} else {
				delete(f.rows, id)
			}
		}
		if f.view.Current() {
			f.streamErr = nil
		}
	})
}

func (f *state) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

// follow keeps f current until ctx ends or access is lost.
func (f *state) follow(ctx context.Context, c *client.Client) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return f.view.Follow(ctx, c, client.CacheOptions{OnDisconnect: func(err error) { f.update(func() { f.streamErr = err }) }})
	})
	tasks.Go(func() error {
		for ; ctx.Err() == nil; wait.Sleep(ctx, pollEvery) {
			f.poll(ctx, c)
		}
		return nil
	})
	return tasks.Wait()
}

func (f *state) poll(ctx context.Context, c *client.Client) {
	limited, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	info, err := c.Management().GetClusterInfo(limited, &curatorv1.GetClusterInfoRequest{})
	// An older server has no forecast, and the page then says nothing of budgets.
	forecast, _ := c.Management().Forecast(limited, &curatorv1.ForecastRequest{})
	if ctx.Err() != nil {
		return
	}
	f.update(func() {
		f.pollErr = err
		if err != nil {
			return
		}
		f.cluster = viewCluster(info)
		f.cluster.addForecast(forecast)
		if f.streamErr == nil {
			f.heard = time.Now()
		}
	})
}

// end makes the next frame of each page its last. A nil err is an ordinary stop.
func (f *state) end(err error) {
	f.update(func() {
		f.ended = "curatorctl ui was stopped"
		if err != nil {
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
	// NoBudget and Frozen are each a sentence, or empty.
	NoBudget string `json:"no_budget,omitempty"`
	Frozen   string `json:"frozen,omitempty"`
	// Waits has, by id, who uses the budget that a node waits for, and when the node can go.
	Waits map[string]string `json:"waits,omitempty"`
}

// maxWaits is more than the lists of the page show. Every frame has them all.
const maxWaits = 100

func (v *clusterView) addForecast(f *curatorv1.ForecastResponse) {
	if f != nil && f.GetBudgetCount() == 0 {
		v.NoBudget = nodeview.NoBudget
	}
	if f.GetFreeze() != nil {
		v.Frozen = "Frozen " + nodeview.FreezeInWords(f.GetFreeze())
	}
	v.Waits = map[string]string{}
	for _, w := range f.GetWaits()[:min(len(f.GetWaits()), maxWaits)] {
		v.Waits[w.GetNodeId()] = nodeview.WaitDetails(w)
	}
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
