package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// failoverTime is a little more than an election takes. Whoever asks for the status suspects an outage already,
	// and wants to hear of it soon.
	failoverTime = 8 * time.Second
	// statusTime is for a member that has answered. It adds the leader's wait for a distant member.
	statusTime = failoverTime + 5*time.Second
)

func clusterCommand(e *env) *cobra.Command {
	return group("cluster", "Check, back up, configure, protect, freeze and upgrade the cluster",
		clusterStatusCommand(e), clusterBackupCommand(e), clusterConfigCommand(e), clusterUpgradeCommand(e),
		clusterProtectCommand(e), clusterFreezeCommand(e), clusterUnfreezeCommand(e), rotateCACommand(e))
}

func clusterStatusCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the members, and how many more failures the cluster can take",
		Long: `Show the members, the leader, alarms, and how many more failures the cluster can
take. LAG is how many revisions a member is behind the leader. Without a quorum or a
leader it fails, and says what each member answers.`,
		Example: `  curatorctl cluster status
  curatorctl cluster status -o json | jq -r .leader`,
		Args: arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		e.patience = failoverTime
		var info *curatorv1.GetClusterInfoResponse
		_, err := e.connect(cmd.Context())
		if err == nil {
			e.patience = statusTime
			info, err = e.clusterInfo(cmd.Context())
		}
		if (client.Reason(err) == fault.NotServing || errors.Is(err, errTimedOut)) && !errors.Is(err, errInterrupted) {
			return e.explainOutage(err)
		}
		if err != nil {
			return err
		}
		if isData(*format) {
			return writeData(e.stdout, *format, viewCluster(info))
		}
		_, err = clusterSheet(info).WriteTo(e.stdout)
		return err
	}
	return cmd
}

func (e *env) clusterInfo(ctx context.Context) (*curatorv1.GetClusterInfoResponse, error) {
	c, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	return call(ctx, e, c.Management().GetClusterInfo, &curatorv1.GetClusterInfoRequest{})
}

func clusterSheet(info *curatorv1.GetClusterInfoResponse) *sheet {
	storage := "embedded etcd"
	if info.GetExternalEtcd() {
		storage = "external etcd"
	}
	alarms := "none"
	if len(info.GetAlarms()) > 0 {
		alarms = strings.Join(info.GetAlarms(), ", ")
	}
	var budgets string // an older server has none to tell of
	if info.GetBudgetCount() > 0 {
		budgets = fmt.Sprint(info.GetBudgetCount())
	} else if info.GetFeatureLevel() > 0 {
		budgets = nodeview.NoBudget
	}
	s := &sheet{}
	s.fields("",
		[]string{"Cluster:", fmt.Sprintf("%s (%s)", info.GetName(), info.GetId())},
		[]string{"Leader:", info.GetLeader()},
		[]string{"Failures tolerated:", fmt.Sprint(info.GetFailuresTolerated())},
		[]string{"Alarms:", alarms},
		[]string{"Nodes:", fmt.Sprint(info.GetNodeCount())},
		[]string{"Budgets:", budgets},
		[]string{"Frozen:", nodeview.FreezeInWords(info.GetFreeze())},
		[]string{"Storage:", storage},
		[]string{"CA expires:", when(info.GetCaExpireTime())},
	)
	s.WriteString("\n")
	rows := [][]string{{"MEMBER", "ENDPOINT", "ROLE", "LAG", "DATABASE", "VERSION", "STATUS"}}
	for _, m := range info.GetMembers() {
		role := "learner"
		if m.GetName() == info.GetLeader() {
			role = "leader"
		} else if m.GetVoter() {
			role = "voter"
		}
		lag, size, health := "", "", "unhealthy: "+m.GetProblem()
		if m.GetHealthy() {
			lag, health = fmt.Sprint(m.GetLag()), "healthy"
		}
		if bytes := m.GetDatabaseBytes(); bytes > 0 {
			size = humanize.IBytes(uint64(bytes))
		}
		rows = append(rows, []string{m.GetName(), m.GetEndpoint(), role, lag, size, m.GetVersion(), health})
	}
	s.section("", rows)
	return s
}

type clusterView struct {
	Name              string       `json:"name" yaml:"name"`
	ID                string       `json:"id" yaml:"id"`
	Leader            string       `json:"leader" yaml:"leader"`
	Members           []memberView `json:"members" yaml:"members"`
	FailuresTolerated uint32       `json:"failures_tolerated" yaml:"failures_tolerated"`
	Alarms            []string     `json:"alarms" yaml:"alarms"`
	ExternalEtcd      bool         `json:"external_etcd" yaml:"external_etcd"`
	CAExpireTime      string       `json:"ca_expire_time" yaml:"ca_expire_time"`
	NodeCount         uint32       `json:"node_count" yaml:"node_count"`
	BudgetCount       uint32       `json:"budget_count" yaml:"budget_count"`
	Freeze            *freezeView  `json:"freeze,omitempty" yaml:"freeze,omitempty"`
}

type freezeView struct {
	Reason   string `json:"reason" yaml:"reason"`
	FrozenBy string `json:"frozen_by" yaml:"frozen_by"`
	Time     string `json:"time" yaml:"time"`
}

type memberView struct {
	Name          string `json:"name" yaml:"name"`
	NodeID        string `json:"node_id" yaml:"node_id"`
	Endpoint      string `json:"endpoint" yaml:"endpoint"`
	Voter         bool   `json:"voter" yaml:"voter"`
	Healthy       bool   `json:"healthy" yaml:"healthy"`
	Problem       string `json:"problem,omitempty" yaml:"problem,omitempty"`
	Lag           int64  `json:"lag" yaml:"lag"`
	DatabaseBytes int64  `json:"database_bytes" yaml:"database_bytes"`
	Version       string `json:"version" yaml:"version"`
}

func viewCluster(info *curatorv1.GetClusterInfoResponse) clusterView {
	var freeze *freezeView
	if f := info.GetFreeze(); f != nil {
		freeze = &freezeView{Reason: f.GetReason(), FrozenBy: f.GetFrozenBy(), Time: nodeview.Time(f.GetTime())}
	}
	return clusterView{
		BudgetCount: info.GetBudgetCount(), Freeze: freeze,
		Name: info.GetName(), ID: info.GetId(), Leader: info.GetLeader(), FailuresTolerated: info.GetFailuresTolerated(),
		Alarms: append([]string{}, info.GetAlarms()...), ExternalEtcd: info.GetExternalEtcd(),
		CAExpireTime: nodeview.Time(info.GetCaExpireTime()), NodeCount: info.GetNodeCount(),
		Members: convert(info.GetMembers(), func(m *curatorv1.Member) memberView {
			return memberView{
				Name: m.GetName(), NodeID: m.GetNodeId(), Endpoint: m.GetEndpoint(), Voter: m.GetVoter(), Healthy: m.GetHealthy(),
				Problem: m.GetProblem(), Lag: m.GetLag(), DatabaseBytes: m.GetDatabaseBytes(), Version: m.GetVersion(),
			}
		}),
	}
}
