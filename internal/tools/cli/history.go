package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func historyCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [NODE]",
		Short: "Show who changed what, and when",
		Long: `Show who changed which label, role, hold, state, ticket or user, newest first.
NODE may have been deleted; a name covers every node that has had it.`,
		Example: `  curatorctl history --since 2h
  curatorctl history web-1 -o json`,
		Args:              arguments(0, 1),
		ValidArgsFunction: positions(e.completeNodes(), nothing),
	}
	var since span
	req := &curatorv1.ListHistoryRequest{}
	cmd.Flags().Var(&since, "since", "only the last `DURATION`, such as 30m or 7d")
	cmd.Flags().Uint32Var(&req.Limit, "limit", 0, "only the newest `N` entries")
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			req.Id = args[0]
		}
		if since > 0 {
			req.Since = timestamppb.New(time.Now().Add(-time.Duration(since)))
		}
		return e.printHistory(cmd.Context(), req, *format)
	}
	return cmd
}

func (e *env) printHistory(ctx context.Context, req *curatorv1.ListHistoryRequest, format string) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	entries, err := spoolItems(ctx, e, m.ListHistory, req, (*curatorv1.ListHistoryResponse).GetEntries)
	if err != nil {
		return err
	}
	switch {
	case isData(format):
		return writeLongList(e.stdout, format, entries.each, viewEntry)
	case entries.count == 0:
		e.notef("No change matches.")
		return nil
	}
	return writeLongTable(e.stdout, func(row func(cells ...string)) error {
		row("TIME", "ACTOR", "NODE", "CHANGE")
		return entries.each(func(entry *curatorv1.HistoryEntry) error {
			at := timestamp(entry.GetTime())
			for _, c := range entry.GetChanges() {
				row(at, entry.GetActor(), entry.GetNodeName(), changeInWords(c))
			}
			return e.stdout.err
		})
	})
}

func (e *env) history(ctx context.Context, req *curatorv1.ListHistoryRequest) ([]*curatorv1.HistoryEntry, error) {
	m, err := e.management(ctx)
	if err != nil {
		return nil, err
	}
	return collect(ctx, e, m.ListHistory, req, (*curatorv1.ListHistoryResponse).GetEntries)
}

func changeInWords(c *curatorv1.Change) string {
	what := strings.TrimSpace(c.GetKind() + " " + c.GetKey())
	switch {
	case c.GetKind() == "role" && c.GetNewValue() == "":
		return what + ": removed"
	case c.GetKind() == "role":
		return what + ": added"
	}
	return what + ": " + cmp.Or(c.GetOldValue(), "(none)") + " -> " + cmp.Or(c.GetNewValue(), "(none)")
}

type entryView struct {
	Time     string       `json:"time" yaml:"time"`
	Actor    string       `json:"actor" yaml:"actor"`
	NodeID   string       `json:"node_id,omitempty" yaml:"node_id,omitempty"`
	NodeName string       `json:"node_name,omitempty" yaml:"node_name,omitempty"`
	Changes  []changeView `json:"changes" yaml:"changes"`
}

type changeView struct {
	Kind     string `json:"kind" yaml:"kind"`
	Key      string `json:"key" yaml:"key"`
	OldValue string `json:"old_value" yaml:"old_value"`
	NewValue string `json:"new_value" yaml:"new_value"`
}

func viewEntry(entry *curatorv1.HistoryEntry) entryView {
	return entryView{
		Time:     entry.GetTime().AsTime().Format(time.RFC3339Nano),
		Actor:    entry.GetActor(),
		NodeID:   entry.GetNodeId(),
		NodeName: entry.GetNodeName(),
		Changes: convert(entry.GetChanges(), func(c *curatorv1.Change) changeView {
			return changeView{Kind: c.GetKind(), Key: c.GetKey(), OldValue: c.GetOldValue(), NewValue: c.GetNewValue()}
		}),
	}
}
