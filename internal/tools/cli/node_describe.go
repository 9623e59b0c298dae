package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/receipt"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const recentEntries = 10

func nodeDescribeCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:               "describe NODE",
		Short:             "Show all about a node: who set its labels, its holds, its facts, its recent history",
		Example:           "  curatorctl node describe web-1",
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeNodes(), nothing),
		RunE: func(cmd *cobra.Command, args []string) error {
			n, err := e.getNode(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			history, err := e.history(cmd.Context(), &curatorv1.ListHistoryRequest{Id: n.GetId(), Limit: recentEntries})
			if err != nil {
				return err
			}
			var waits []*curatorv1.Wait
			if nodeview.BudgetReason(n) != "" {
				waits = e.forecast(cmd.Context(), []*curatorv1.Node{n}, noAssumption).GetWaits()
			}
			_, err = describe(n, waits, history).WriteTo(e.stdout)
			return err
		},
	}
}

// sheet is a page of titled sections. An empty section is left out.
type sheet struct{ bytes.Buffer }

// fields writes rows of a name and a value, without those whose value is empty.
func (s *sheet) fields(title string, rows ...[]string) {
	s.section(title, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func (s *sheet) section(title string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	indent := ""
	if title != "" {
		fmt.Fprintf(s, "\n%s:\n", title)
		indent = "  "
	}
	t := newTable(s)
	for _, row := range rows {
		row[0] = indent + row[0]
		t.row(row...)
	}
	_ = t.flush() // A buffer takes everything.
}

// table is a section whose rows have a header.
func (s *sheet) table(title string, header []string, rows [][]string) {
	if len(rows) > 0 {
		s.section(title, append([][]string{header}, rows...))
	}
}

func describe(n *curatorv1.Node, waits []*curatorv1.Wait, history []*curatorv1.HistoryEntry) *sheet {
	v, s := nodeview.From(n), &sheet{}
	health := v.Health
	if age := n.GetHeartbeatAge(); age != nil && (n.GetDownSince() == nil || n.GetLastSeen() != nil) {
		health += fmt.Sprintf(" (last heartbeat %s ago)", age.AsDuration().Round(100*time.Millisecond))
	}
	s.fields("",
		[]string{"Name:", v.Name},
		[]string{"ID:", v.ID},
		[]string{"State:", v.State},
		[]string{"Health:", health},
		[]string{"Down since:", when(n.GetDownSince())},
		[]string{"Roles:", cmp.Or(strings.Join(v.Roles, ", "), "none")},
		[]string{"Runs a member:", strings.Join(v.HostedMembers, ", ")},
		[]string{"Created:", when(n.GetCreateTime())},
		[]string{"Rebooted:", when(n.GetRebootTime())},
		[]string{"Version:", fmt.Sprint(v.Version)},
		[]string{"Key:", v.KeyFingerprint},
	)
	s.section("Flags", convert(nodeview.Flags(n), func(f nodeview.Flag) []string { return []string{f.Word, f.Meaning} }))
	if d := n.GetDecommission(); d != nil {
		s.fields("Decommission",
			[]string{"Requested:", when(d.GetRequestTime())},
			[]string{"By:", d.GetRequestedBy()},
			[]string{"Waiting for:", nodeview.WaitingFor(n)},
			[]string{"Outcome:", cleanupInWords(d)},
			[]string{"Receipt:", v.Decommission.Outcome},
			[]string{"Released holds:", strings.Join(convert(v.Decommission.ReleasedHolds, describeRelease), ", ")},
			[]string{"Last error:", d.GetLastError()},
		)
		s.progress(v.DiskProgress)
		s.attestations(v.Decommission.Attestations)
	}
	if m := n.GetMaintenance(); m != nil {
		s.fields("Maintenance",
			[]string{"Phase:", v.Maintenance.Phase},
			[]string{"Reason:", m.GetReason()},
			[]string{"Requested:", when(m.GetRequestTime())},
			[]string{"By:", m.GetRequestedBy()},
			[]string{"Started:", when(m.GetStartTime())},
			[]string{"Active:", when(m.GetActiveTime())},
			[]string{"Due:", when(m.GetDueTime())},
			[]string{"Waiting for:", nodeview.MaintenanceWaitsFor(n)},
		)
	}
	for _, w := range waits {
		s.fields("Waiting",
			[]string{"Budget:", w.GetBudget()},
			[]string{"Because:", w.GetReason()},
			[]string{"In use by:", nodeview.UsersInWords(w.GetUse())},
			[]string{"Can go:", nodeview.NextChance(w)},
		)
	}
	s.section("Holds", convert(v.Holds, describeHold))
	s.section("Labels", withSources(v.Labels, v.LabelSources))
	s.section("Annotations", withSources(v.Annotations, v.AnnotationSources))
	s.section("Capacity", withSources(v.Capacity, v.CapacitySources))
	s.fields("Inventory",
		[]string{"Source:", v.Source},
		[]string{"Listed as:", v.ListedName},
		[]string{"External id:", v.ExternalID},
		[]string{"Instance type:", v.InstanceType},
		[]string{"Address:", v.Address},
	)
	s.fields("Hardware", hardwareRows(n.GetHardware())...)
	s.fields("Other hardware", hardwareRows(n.GetOtherHardware())...)
	if status := v.Status; status != nil {
		s.fields("Reported by the node",
			[]string{"Address:", status.Address},
			[]string{"Agent version:", status.Version},
			[]string{"Boot id:", status.BootID},
			[]string{"Clean-up hook:", hookWords[n.GetStatus().GetCleanupHook()]},
			[]string{"Reboot hook:", map[bool]string{true: "present"}[status.RebootHook]},
			[]string{"Capacity:", joinMap(status.DetectedCapacity, ", ")},
			[]string{"Changed:", when(n.GetStatus().GetTimestamp())},
		)
	}
	s.facts(n, v.Facts)
	if mesh := v.Clusternet; mesh != nil {
		s.fields("Clusternet",
			[]string{"WireGuard key:", mesh.WireguardPubkey},
			[]string{"Port:", fmt.Sprint(mesh.WireguardPort)},
			[]string{"Prefixes:", strings.Join(mesh.Prefixes, ", ")},
		)
	}
	var changes [][]string
	for _, entry := range history {
		for _, c := range entry.GetChanges() {
			changes = append(changes, []string{nodeview.Time(entry.GetTime()), entry.GetActor(), nodeview.ChangeInWords(c)})
		}
	}
	s.section("Recent history", changes)
	return s
}

var cleanupWords = map[curatorv1.Cleanup]string{
	curatorv1.Cleanup_CLEANUP_UNCONFIRMED: "clean-up unconfirmed",
	curatorv1.Cleanup_CLEANUP_DONE:        "clean-up done",
	curatorv1.Cleanup_CLEANUP_NO_HOOK:     "no clean-up hook was set",
	curatorv1.Cleanup_CLEANUP_ATTESTED:    "attested as destroyed by other means",
}

func cleanupInWords(d *curatorv1.Decommission) string {
	switch {
	case d.GetOutcome() != curatorv1.Outcome_OUTCOME_ERASED:
		return cleanupWords[d.GetCleanup()]
	case len(receipt.Attested(d)) > 0:
		return "clean-up done: " + count(len(receipt.Attested(d)), "disk") + " attested, the others erased and verified"
	}
	return "clean-up done: disks erased and verified"
}

var hookWords = map[curatorv1.CleanupHook]string{
	curatorv1.CleanupHook_CLEANUP_HOOK_PRESENT: "present",
	curatorv1.CleanupHook_CLEANUP_HOOK_ABSENT:  "none, so a decommission wipes nothing",
}

func withSources(values, sources map[string]string) [][]string {
	return convert(slices.Sorted(maps.Keys(values)), func(key string) []string {
		return []string{key + "=" + values[key], "(" + sources[key] + ")"}
	})
}

func describeHold(h nodeview.Hold) []string {
	switch {
	case h.PlacedByCluster:
		return []string{h.Name, h.Reason, "(placed by the cluster)"}
	case h.Owner != "" && h.PlacedBy != "":
		return []string{h.Name, h.Reason, "(placed by " + h.PlacedBy + ", owned by " + h.Owner + ")"}
	case h.Owner != "":
		return []string{h.Name, h.Reason, "(owned by " + h.Owner + ")"}
	case h.PlacedBy != "":
		return []string{h.Name, h.Reason, "(placed by " + h.PlacedBy + ")"}
	}
	return []string{h.Name, h.Reason}
}

func describeRelease(r nodeview.ReleasedHold) string { return r.Name + " by " + r.ReleasedBy }
