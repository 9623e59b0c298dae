package cli

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// settingFields has the field of ClusterConfig for each flag.
var settingFields = map[string]string{
	"backup-recipient":   "backup_recipients",
	"cluster-network":    "networks",
	"heartbeat-interval": "heartbeat_interval",
	"heartbeat-timeout":  "heartbeat_timeout",
	"history-max-age":    "history_max_age",
	"history-max-size":   "history_max_bytes",
	"protect-members":    "protect_members",
	"require-cleanup":    "require_cleanup",
}

func clusterConfigCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Show or change the cluster's settings",
		Long:  "Show the cluster's settings. An admin can change them with flags; those not named\nstay as they are.",
		Example: `  curatorctl cluster config
  curatorctl cluster config --heartbeat-interval 10s --heartbeat-timeout 30s
  curatorctl cluster config --cluster-network 10.192.0.0/11 --cluster-network fd00::/48
  curatorctl cluster config --reset history-max-age`,
		Args: arguments(0, 0),
	}
	var interval, timeout, maxAge span
	flags, settings := cmd.Flags(), slices.Sorted(maps.Keys(settingFields))
	networks := flags.StringArray("cluster-network", nil, "a `CIDR` in which clusternet prefixes may lie (repeatable; replaces the list)")
	flags.Var(&interval, "heartbeat-interval", "the `DURATION` between a node's heartbeats")
	flags.Var(&timeout, "heartbeat-timeout", "the `DURATION` of silence after which a node is unhealthy")
	flags.Var(&maxAge, "history-max-age", "drop history older than this `DURATION`")
	maxSize := flags.String("history-max-size", "", "keep history below this `SIZE`, such as 64MiB")
	protectMembers := flags.Bool("protect-members", false, "refuse to decommission a machine that runs a member")
	requireCleanup := flags.Bool("require-cleanup", false, "never count a machine without a clean-up hook as finished")
	recipients := flags.StringSlice("backup-recipient", nil, "an age `RECIPIENT` of the backups that the action backup allows (repeatable; replaces the list)")
	reset := flags.StringArray("reset", nil, "put a `SETTING`, named as its flag, back to its default (repeatable)")
	completeFlag(cmd, "reset", words(settings...))
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		req := &curatorv1.UpdateClusterConfigRequest{
			Config: &curatorv1.ClusterConfig{
				Networks: *networks, HeartbeatInterval: interval.proto(), HeartbeatTimeout: timeout.proto(), HistoryMaxAge: maxAge.proto(),
				ProtectMembers: *protectMembers, RequireCleanup: *requireCleanup,
			},
			UpdateMask: &fieldmaskpb.FieldMask{},
		}
		var err error
		if req.Config.BackupRecipients, err = parseRecipients(cmd, "backup-recipient", *recipients); err != nil {
			return err
		}
		if flags.Changed("history-max-size") {
			size, err := humanize.ParseBytes(*maxSize)
			if err != nil || size == 0 || size > math.MaxInt64 {
				return usagef("--history-max-size takes a size above zero, such as 64MiB")
			}
			req.Config.HistoryMaxBytes = int64(size)
		}
		for _, name := range *reset {
			if settingFields[name] == "" {
				return usagef("there is no setting %q; use one of %s", name, strings.Join(settings, ", "))
			}
			if flags.Changed(name) {
				return usagef("set %s or reset it, but not both", name)
			}
		}
		for _, name := range settings {
			if flags.Changed(name) || slices.Contains(*reset, name) {
				req.UpdateMask.Paths = append(req.UpdateMask.Paths, settingFields[name])
			}
		}
		config, err := e.updateSettings(cmd.Context(), req)
		if err != nil {
			return err
		}
		return e.writeSettings(*format, config)
	}
	return cmd
}

// updateSettings only reads if there is nothing to change, which a viewer may do too.
func (e *env) updateSettings(ctx context.Context, req *curatorv1.UpdateClusterConfigRequest) (*curatorv1.ClusterConfig, error) {
	if len(req.GetUpdateMask().GetPaths()) == 0 {
		info, err := e.clusterInfo(ctx)
		return info.GetConfig(), err
	}
	m, err := e.management(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := call(ctx, e, m.UpdateClusterConfig, req)
	return resp.GetConfig(), err
}

type settingsView struct {
	Networks          []string `json:"networks" yaml:"networks"`
	HeartbeatInterval string   `json:"heartbeat_interval" yaml:"heartbeat_interval"`
	HeartbeatTimeout  string   `json:"heartbeat_timeout" yaml:"heartbeat_timeout"`
	HistoryMaxAge     string   `json:"history_max_age" yaml:"history_max_age"`
	HistoryMaxBytes   int64    `json:"history_max_bytes" yaml:"history_max_bytes"`
	ProtectMembers    bool     `json:"protect_members" yaml:"protect_members"`
	RequireCleanup    bool     `json:"require_cleanup" yaml:"require_cleanup"`
	BackupRecipients  []string `json:"backup_recipients" yaml:"backup_recipients"`
}

func (e *env) writeSettings(format string, config *curatorv1.ClusterConfig) error {
	v := settingsView{
		Networks:          append([]string{}, config.GetNetworks()...),
		HeartbeatInterval: formatSpan(config.GetHeartbeatInterval().AsDuration()),
		HeartbeatTimeout:  formatSpan(config.GetHeartbeatTimeout().AsDuration()),
		HistoryMaxAge:     formatSpan(config.GetHistoryMaxAge().AsDuration()),
		HistoryMaxBytes:   config.GetHistoryMaxBytes(),
		ProtectMembers:    config.GetProtectMembers(),
		RequireCleanup:    config.GetRequireCleanup(),
		BackupRecipients:  append([]string{}, config.GetBackupRecipients()...),
	}
	if isData(format) {
		return writeData(e.stdout, format, v)
	}
	t := newTable(e.stdout, "SETTING", "VALUE")
	t.row("cluster-network", strings.Join(v.Networks, ", "))
	t.row("heartbeat-interval", v.HeartbeatInterval)
	t.row("heartbeat-timeout", v.HeartbeatTimeout)
	t.row("history-max-age", v.HistoryMaxAge)
	t.row("history-max-size", humanize.IBytes(uint64(max(0, v.HistoryMaxBytes))))
	t.row("protect-members", strconv.FormatBool(v.ProtectMembers))
	t.row("require-cleanup", strconv.FormatBool(v.RequireCleanup))
	t.row("backup-recipient", cmp.Or(strings.Join(v.BackupRecipients, ", "), "none"))
	return t.flush()
}
