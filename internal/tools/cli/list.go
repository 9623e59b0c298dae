package cli

import (
	"context"

	"github.com/spf13/cobra"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// recordList is a command that shows all the records of one kind: as a table, or as JSON or YAML of their views.
type recordList[Record, View any] struct {
	noun   string
	fetch  func(context.Context, curatorv1.ManagementServiceClient) ([]Record, error)
	view   func(Record) View
	header []string
	row    func(Record) []string
}

func (l recordList[Record, View]) command(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List " + l.noun + "s",
		Example: "  curatorctl " + l.noun + " list",
		Args:    arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := e.management(cmd.Context())
		if err != nil {
			return err
		}
		records, err := l.fetch(cmd.Context(), m)
		switch {
		case err != nil:
			return err
		case isData(*format):
			return writeList(e.stdout, *format, records, l.view)
		case len(records) == 0:
			e.notef("There are no %ss.", l.noun)
			return nil
		}
		t := newTable(e.stdout, l.header...)
		for _, record := range records {
			t.row(l.row(record)...)
		}
		return t.flush()
	}
	return cmd
}
