// Package kube makes Kubernetes Node objects follow curator's records.
//
// [Policy.Decide] says what must happen to a Node and its record, and a [Controller] does it. Every write is conditional on what
// it was decided on, so a stale cache or a second controller costs a retry and does no harm.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	component = "curator-kube"
	// workers also bounds the requests in flight, so the Kubernetes client needs no rate limit.
	workers     = 8
	stepTimeout = 30 * time.Second
)

// Config configures a Controller.
type Config struct {
	Curator *client.Client
	Kube    kubernetes.Interface
	Policy  Policy

	// MaxPrune limits how many Nodes may be deleted for absence within PruneWindow.
	MaxPrune    PruneLimit
	PruneWindow time.Duration
	// DrainGrace is how long past its deadline a terminating pod is waited for on a Node that is not Ready.
	DrainGrace time.Duration
	// PollInterval is the pause before blocked work, such as a drain, is tried again. It must be positive.
	PollInterval time.Duration
	// Lease, if set, makes Run act only while it holds that lease.
	Lease *Lease
	// DryRun, if set, receives each decision, and nothing is written anywhere else.
	DryRun io.Writer

	Logger *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// A Controller is good for one call of Run or Once.
type Controller struct {
	Config
	// policy is Config.Policy with the names and ids of the clusters, which are set before any decision.
	policy  Policy
	records *client.Cache
	nodes   cache.SharedIndexInformer
	// index has what both caches hold, a moment after they do.
	index          *index
	recordsIndexed atomic.Bool
	nodesIndexed   func() bool
	lastList       nodeList
	guard          guard
	reporter       reporter
	metrics        *metrics
	// queue is nil while this replica does not act.
	queue atomic.Pointer[queue]
}

type queue struct {
	workqueue.TypedRateLimitingInterface[string]
}

// New checks cfg. It connects to nothing.
func New(cfg Config) (*Controller, error) {
	if err := cfg.Policy.Validate(); err != nil {
		return nil, err
	}
	c := &Controller{Config: cfg, policy: cfg.Policy}
	if err := c.watchBoth(); err != nil {
		return nil, err
	}
	c.metrics = newMetrics(c)
	c.guard = guard{limit: cfg.MaxPrune, window: cfg.PruneWindow, census: c.census}
	c.reporter = reporter{
		logger: cfg.Logger, dryRun: cfg.DryRun, actions: c.metrics.actions, said: map[string]map[string]string{},
		events: cfg.Kube.CoreV1().Events(metav1.NamespaceDefault), // where Events of objects without a namespace belong
	}
	return c, nil
}

// Ready returns why this replica could not act now, even as the leader.
func (c *Controller) Ready() error {
	if !c.recordsCurrent() {
		return errNotSynced
	}
	if !c.nodesIndexed() {
		return errors.New("the Nodes are not loaded from Kubernetes yet")
	}
	return nil
}

// Run reconciles until ctx ends, and then returns nil. It rides out an outage of either side, but fails once its
// access to curator is revoked.
func (c *Controller) Run(ctx context.Context) error {
	err := c.withCaches(ctx, func(ctx context.Context) error {
		for {
			err := c.waitReady(ctx, 10*time.Second)
			if err == nil {
				break
			} else if ctx.Err() != nil || errors.Is(err, errCannotHold) {
				return err
			}
			c.Logger.Warn("still waiting to start", "error", err)
			wait.Sleep(ctx, time.Second)
		}
		if c.Lease == nil || c.DryRun != nil {
			c.work(ctx)
			return nil
		}
		return c.Lease.whileHeld(ctx, c.Kube, c.Logger, c.work)
	})
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// withCaches runs f while the caches are kept current, and cancels it if that becomes impossible.
func (c *Controller) withCaches(ctx context.Context, f func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := c.records.Run(running); running.Err() == nil {
			return fmt.Errorf("watch curator: %w", err)
		}
		return nil
	})
	group.Go(func() error {
		c.nodes.RunWithContext(running)
		return nil
	})
	group.Go(func() error {
		defer stop()
		return f(running)
	})
	return group.Wait()
}

var errCannotHold = errors.New("holds need the operator role and the action hold; make a config with: " +
	"curatorctl user add curator-kube --role operator --allow hold --own-hold kubernetes --out FILE")

func mayHold(me *curatorv1.WhoAmIResponse) bool {
	allow := me.GetScope().GetAllow()
	return me.GetUserRole() >= curatorv1.UserRole_USER_ROLE_OPERATOR && (len(allow) == 0 || slices.Contains(allow, curatorv1.UserAction_USER_ACTION_HOLD))
}

// waitReady learns which clusters these are, and waits for both caches.
func (c *Controller) waitReady(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	me, err := c.Curator.WhoAmI(ctx)
	if err != nil {
		return fmt.Errorf("reach curator: %w", err)
	}
	if !mayHold(me) && c.DryRun == nil {
		return fmt.Errorf("curator knows this config as %q, but %w", me.GetName(), errCannotHold)
	}
	info, err := c.Curator.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
	if err != nil {
		return fmt.Errorf("identify the curator cluster: %w", err)
	}
	c.policy.Cluster, c.policy.ClusterID = me.GetClusterName(), info.GetId()
	if err := c.records.WaitSynced(ctx); err != nil {
		return fmt.Errorf("load the records from curator: %w", err)
	}
	// The informer would retry for ever, and keep the cause to itself.
	if _, err := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("reach Kubernetes: %w", err)
	}
	if c.policy.KubeID, err = c.readKubeID(ctx); err != nil {
		return err
	}
	if !cache.WaitForCacheSync(ctx.Done(), c.nodesIndexed) {
		return fmt.Errorf("load the Nodes from Kubernetes: %w", ctx.Err())
	}
	if !cache.WaitForCacheSync(ctx.Done(), c.recordsCurrent) {
		return fmt.Errorf("load the records from curator: %w", ctx.Err())
	}
	return nil
}

func (c *Controller) enqueue(names ...string) {
	if queue := c.queue.Load(); queue != nil {
		for _, name := range names {
			queue.Add(name)
		}
	}
}

// work reconciles every name, and then each that changes, until ctx ends.
func (c *Controller) work(ctx context.Context) {
	q := &queue{workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 30*time.Second))}
	c.queue.Store(q)
	defer c.metrics.clearBlocked()
	defer c.queue.Store(nil)
	context.AfterFunc(ctx, q.ShutDown)
	c.Logger.Info("reconciling", "cluster", c.policy.Cluster, "kubernetes", c.policy.KubeID)
	c.enqueue(c.names()...)

	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for name, stopped := q.Get(); !stopped && ctx.Err() == nil; name, stopped = q.Get() {
				c.schedule(ctx, q, name, c.step(ctx, name))
				q.Done(name)
			}
		})
	}
	group.Wait()
}

func (c *Controller) step(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	start := time.Now()
	err := c.reconcile(ctx, name)
	c.metrics.observe(name, time.Since(start), err)
	return err
}

// schedule says when to look at name again, after a step that ended in err.
func (c *Controller) schedule(ctx context.Context, q *queue, name string, err error) {
	_, blocked := errors.AsType[*blockedError](err)
	switch {
	case err == nil, errors.Is(err, errNotSynced), ctx.Err() != nil:
		q.Forget(name)
	case blocked:
		q.Forget(name)
		q.AddAfter(name, c.PollInterval)
	case outdated(err):
		q.AddRateLimited(name)
	default:
		c.Logger.Error("could not reconcile; will try again", "node", name, "error", err)
		q.AddRateLimited(name)
	}
}
