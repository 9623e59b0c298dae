package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func clusterUpgradeCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Show how far an upgrade has come, or finalize it",
		Long: `Show the feature level that the cluster uses, and the level that each member supports.

A feature of a higher level is refused until every member supports it. Its first use
raises the cluster's level, and from then on an older curatord refuses the data.
Until then, members can be rolled back one at a time. --finalize raises the level now.`,
		Example: `  curatorctl cluster upgrade
  curatorctl cluster upgrade --finalize`,
		Args: arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	finalize := cmd.Flags().Bool("finalize", false, "raise the feature level, which ends the chance to roll back")
	dryRun := cmd.Flags().Bool("dry-run", false, "with --finalize, check that it would work, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dryRun && !*finalize || *finalize && isData(*format) {
			return usagef("--finalize goes with --dry-run, and not with -o")
		}
		info, err := e.clusterInfo(cmd.Context())
		switch {
		case err != nil:
			return err
		case info.GetFeatureLevel() == 0:
			return errServerTooOld
		case *finalize:
			return e.finalizeUpgrade(cmd.Context(), info.GetName(), *dryRun)
		case isData(*format):
			return writeData(e.stdout, *format, viewUpgrade(info))
		}
		_, err = upgradeSheet(viewUpgrade(info)).WriteTo(e.stdout)
		return err
	}
	return cmd
}

func (e *env) finalizeUpgrade(ctx context.Context, cluster string, dryRun bool) error {
	finalize := e.client.Management().FinalizeUpgrade
	plan, err := call(ctx, e, finalize, &curatorv1.FinalizeUpgradeRequest{DryRun: true})
	if err != nil {
		return err
	}
	if plan.GetPreviousFeatureLevel() == plan.GetFeatureLevel() {
		e.resultf("%s uses feature level %d already", cluster, plan.GetFeatureLevel())
		return nil
	}
	if !dryRun {
		e.notef("Afterwards no member can go back to an older release, and an older curatord cannot restore new backups.")
		if err := e.confirm(ctx, fmt.Sprintf("Raise the feature level of %s to %d?", cluster, plan.GetFeatureLevel())); err != nil {
			return err
		}
		if plan, err = call(ctx, e, finalize, &curatorv1.FinalizeUpgradeRequest{}); err != nil {
			return err
		}
	}
	e.resultf("%s %s to feature level %d", cluster, tense("raised", dryRun), plan.GetFeatureLevel())
	return nil
}

type upgradeView struct {
	FeatureLevel          uint32            `json:"feature_level" yaml:"feature_level"`
	SupportedFeatureLevel uint32            `json:"supported_feature_level" yaml:"supported_feature_level"`
	Members               []memberLevelView `json:"members" yaml:"members"`
}

type memberLevelView struct {
	Name         string `json:"name" yaml:"name"`
	Version      string `json:"version" yaml:"version"`
	FeatureLevel uint32 `json:"feature_level" yaml:"feature_level"`
}

func viewUpgrade(info *curatorv1.GetClusterInfoResponse) upgradeView {
	return upgradeView{
		FeatureLevel: info.GetFeatureLevel(), SupportedFeatureLevel: info.GetSupportedFeatureLevel(),
		Members: convert(info.GetMembers(), func(m *curatorv1.Member) memberLevelView {
			return memberLevelView{Name: m.GetName(), Version: m.GetVersion(), FeatureLevel: m.GetFeatureLevel()}
		}),
	}
}

func upgradeSheet(v upgradeView) *sheet {
	s := &sheet{}
	s.fields("",
		[]string{"Feature level in use:", fmt.Sprint(v.FeatureLevel)},
		[]string{"Supported by all members:", fmt.Sprint(v.SupportedFeatureLevel)},
		[]string{"Rollback:", fmt.Sprintf("to any release that supports level %d", v.FeatureLevel)},
	)
	s.WriteString("\n")
	rows := [][]string{{"MEMBER", "VERSION", "SUPPORTS"}}
	for _, m := range v.Members {
		rows = append(rows, []string{m.Name, m.Version, fmt.Sprint(m.FeatureLevel)})
	}
	s.section("", rows)
	return s
}
