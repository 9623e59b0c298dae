package curator

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/version"
)

// slowCommitSeconds is the threshold of the alert CuratorCommitsSlow. A quantile is exact only at a bucket's bound.
const slowCommitSeconds = 0.5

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
			Name: "curator_commit_duration_seconds", Help: "How long etcd took to commit a batch.",
			Buckets: slices.Sorted(slices.Values(append([]float64{slowCommitSeconds}, seconds...))),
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
	emit("ca_expiry_timestamp_seconds", "When the CA and all its certificates expire.", float64(m.keyring.authorities().CA.Expiry().Unix()), nil)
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
	emit("last_backup_timestamp_seconds", "When the newest backup that was stored whole was taken, or 0.", float64(records.LastBackup(m.store).Unix()), nil)
	emit("members", "Members of the cluster, healthy or not.", float64(len(m.store.Members())), nil)
	inState := m.store.Count()
	for _, state := range node.States {
		emit("nodes", "Nodes by state.", float64(inState[state]), prometheus.Labels{"state": node.StateName(state)})
	}
	policy := m.store.Cluster().Policy
	emit("budgets", "How many budgets there are.", float64(len(policy.Budgets)), nil)
	emit("frozen", "Whether the cluster is frozen.", flag[policy.Freeze != nil], nil)
	if m.store.Leading() {
		m.collectFleet(emit)
	}
}

// collectFleet emits what only the leader knows.
func (m *member) collectFleet(emit func(name, help string, value float64, labels prometheus.Labels)) {
	var waiting, overdue, down float64
	inPhase, members, stoppedMembers := map[node.Phase]float64{}, m.store.Members(), map[string]bool{}
	for _, n := range m.store.Disrupted() {
		inPhase[n.MaintenancePhase()]++
		if n.WaitReason() != "" {
			waiting++
		}
		if n.Maintenance.GetOverdue() {
			overdue++
		}
		if n.MaintenancePhase() <= node.Waiting {
			continue
		}
		if m.health.Shown(n.Id).Health == health.TimedOut {
			down++
		}
		for _, member := range members {
			if (member.Id == n.Id || n.Hosts(member.Node)) && !m.health.IsHealthy(member.Id) {
				stoppedMembers[member.Id] = true
			}
		}
	}
	counts := map[string]float64{"DOWN_IN_MAINTENANCE": down}
	for kind, count := range m.health.Count() {
		counts[strings.TrimPrefix(kind.String(), "HEALTH_")] = float64(count)
	}
	counts["HEARTBEAT_TIMEOUT"] = max(0, counts["HEARTBEAT_TIMEOUT"]-down)
	for kind, count := range counts {
		emit("node_health", "Nodes that send heartbeats, by health. Only the leader has it.", count, prometheus.Labels{"health": kind})
	}
	for _, phase := range []node.Phase{node.Waiting, node.Draining, node.InMaintenance} {
		emit("maintenance_nodes", "Nodes by the phase of their maintenance.", inPhase[phase], prometheus.Labels{"phase": node.PhaseName(phase)})
	}
	emit("maintenance_overdue_nodes", "Nodes whose maintenance has outlasted its duration.", overdue, nil)
	emit("members_down_in_maintenance", "Members that are silent while their machine is in maintenance.", float64(len(stoppedMembers)), nil)
	emit("requests_waiting", "Requests that wait under the hold budget.", waiting, nil)
}
