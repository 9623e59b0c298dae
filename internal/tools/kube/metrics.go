package kube

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	actions    *prometheus.CounterVec
	reconciles *prometheus.CounterVec
	duration   prometheus.Histogram
	blocked    *prometheus.GaugeVec

	mu sync.Mutex
	// blockedBy holds the names that the blocked gauge counts.
	blockedBy map[string]string
}

func newMetrics(c *Controller) *metrics {
	with := promauto.With(c.Metrics)
	flag := func(name, help string, value func() bool) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if value() {
				return 1
			}
			return 0
		})
	}
	flag("curator_kube_leader", "Whether this replica is the one that acts.", func() bool { return c.queue.Load() != nil })
	flag("curator_kube_synced", "Whether the Nodes are loaded and the records are current.", func() bool { return c.Ready() == nil })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "curator_kube_queue_depth", Help: "Names that wait for a worker."}, func() float64 {
		if queue := c.queue.Load(); queue != nil {
			return float64(queue.Len())
		}
		return 0
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "curator_kube_missing_nodes", Help: "Records in service that have a Kubernetes role and no Node."}, func() float64 {
		if c.Ready() != nil {
			return 0
		}
		return float64(c.countMissingNodes())
	})
	m := &metrics{
		actions: with.NewCounterVec(prometheus.CounterOpts{
			Name: "curator_kube_actions_total", Help: "What was done or reported, by the reason of its Event.",
		}, []string{"action"}),
		reconciles: with.NewCounterVec(prometheus.CounterOpts{
			Name: "curator_kube_reconciles_total", Help: "Looks at one name, by result.",
		}, []string{"result"}),
		duration: with.NewHistogram(prometheus.HistogramOpts{
			Name: "curator_kube_reconcile_duration_seconds", Help: "How long a look at one name took.",
		}),
		blocked: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "curator_kube_blocked_nodes", Help: "Nodes with work left that cannot be done now, by what blocks it.",
		}, []string{"by"}),
		blockedBy: map[string]string{},
	}
	for _, by := range []string{
		blockedByAmbiguity, blockedByBudget, blockedByDrain, blockedByFinalizer, blockedByForeign, blockedByGuard, blockedByHold, blockedByPods,
		blockedByRecord, blockedByRestore, blockedByVolume,
	} {
		m.blocked.WithLabelValues(by)
	}
	for _, result := range []string{"done", "blocked", "outdated", "error"} {
		m.reconciles.WithLabelValues(result)
	}
	return m
}

// observe records the outcome of one look at name.
func (m *metrics) observe(name string, took time.Duration, err error) {
	m.duration.Observe(took.Seconds())
	result := "error"
	if blocked, ok := errors.AsType[*blockedError](err); ok {
		result = "blocked"
		m.setBlocked(name, blocked.by)
	} else if err == nil {
		result = "done"
		m.setBlocked(name, "")
	} else if outdated(err) || errors.Is(err, errNotSynced) {
		result = "outdated"
	}
	m.reconciles.WithLabelValues(result).Inc()
}

func (m *metrics) setBlocked(name, by string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if was, ok := m.blockedBy[name]; ok {
		m.blocked.WithLabelValues(was).Dec()
		delete(m.blockedBy, name)
	}
	if by != "" {
		m.blocked.WithLabelValues(by).Inc()
		m.blockedBy[name] = by
	}
}

// clearBlocked is for a replica that stops leading, and so stops knowing.
func (m *metrics) clearBlocked() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, by := range m.blockedBy {
		m.blocked.WithLabelValues(by).Dec()
	}
	clear(m.blockedBy)
}
