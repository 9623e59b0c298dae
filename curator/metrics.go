package curator

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/version"
)

// metrics has no series for a single node, so its size does not grow with the fleet.
type metrics struct {
	registry      *prometheus.Registry
	calls         *prometheus.CounterVec
	callSeconds   *prometheus.HistogramVec
	commitSeconds prometheus.Histogram
	batchSize     prometheus.Histogram
}

func newMetrics(collect func(chan<- prometheus.Metric)) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), gauges{collect})
	with, seconds := promauto.With(registry), prometheus.ExponentialBuckets(0.00025, 4, 9)
	return &metrics{
		registry: registry,
		calls: with.NewCounterVec(prometheus.CounterOpts{
			Name: "curator_calls_total", Help: "Calls that have ended. A forwarded one counts on both members.",
		}, []string{"method", "code"}),
		callSeconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "curator_call_duration_seconds", Help: "How long unary calls took.", Buckets: seconds,
		}, []string{"method"}),
		commitSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "curator_commit_duration_seconds", Help: "How long etcd took to commit a batch.", Buckets: seconds,
		}),
		batchSize: with.NewHistogram(prometheus.HistogramOpts{
			Name: "curator_commit_batch_size", Help: "Writes in one commit.", Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
	}
}

// called counts a call. A stream has no start time.
func (m *metrics) called(method string, code codes.Code, started time.Time) {
	m.calls.WithLabelValues(method, code.String()).Inc()
	if !started.IsZero() {
		m.callSeconds.WithLabelValues(method).Observe(time.Since(started).Seconds())
	}
}

func (m *metrics) committed(requests int, took time.Duration) {
	m.commitSeconds.Observe(took.Seconds())
	m.batchSize.Observe(float64(requests))
}

// gauges are read when they are scraped.
type gauges struct {
	collect func(chan<- prometheus.Metric)
}

// Describe lists nothing, which tells the registry that the set of series varies.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) { g.collect(out) }

func (m *member) collectGauges(out chan<- prometheus.Metric) {
	emit := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("curator_"+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	flag := map[bool]float64{true: 1}
	emit("build_info", "The version of this member.", 1, prometheus.Labels{"version": version.String()})
	emit("ca_expiry_timestamp_seconds", "When the CA and all its certificates expire.", float64(m.ca.Expiry().Unix()), nil)
	emit("has_quorum", "Whether this member takes calls.", flag[m.available() == nil], nil)
	emit("is_leader", "Whether this member leads.", flag[m.store.Leading()], nil)

	streams, lag := m.hub.Stats()
	emit("watchers", "Open Watch streams on this member.", float64(streams), nil)
	emit("watch_lag_revisions", "How many etcd revisions the slowest of them is behind.", float64(lag), nil)

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if size, err := m.etcd.DatabaseBytes(ctx); err == nil {
		emit("database_size_bytes", "The size of etcd's database on disk.", float64(size), nil)
	}
	if m.store.Cluster() == nil {
		return
	}
	emit("database_fullness_ratio", "How much of the quota's room for data is used. At 1, nothing can be added.", m.store.Fullness(), nil)
	emit("members", "Members of the cluster, healthy or not.", float64(len(m.store.Members())), nil)
	inState := m.store.Count()
	for _, state := range node.States {
		emit("nodes", "Nodes by state.", float64(inState[state]), prometheus.Labels{"state": node.StateName(state)})
	}
	if m.store.Leading() {
		for health, count := range m.health.Count() {
			emit("node_health", "Nodes that send heartbeats, by health. Only the leader has it.", float64(count),
				prometheus.Labels{"health": strings.TrimPrefix(health.String(), "HEALTH_")})
		}
	}
}
