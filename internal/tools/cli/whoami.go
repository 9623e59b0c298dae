package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
)

// callerView is who the cluster takes the user to be, in JSON and YAML.
type callerView struct {
	Name string `json:"name" yaml:"name"`
	// Role is "node" for a node's key.
	Role       string     `json:"role" yaml:"role"`
	Scope      *scopeView `json:"scope,omitempty" yaml:"scope,omitempty"`
	ExpireTime string     `json:"expire_time,omitempty" yaml:"expire_time,omitempty"`
	Cluster    string     `json:"cluster" yaml:"cluster"`
	Endpoints  []string   `json:"endpoints" yaml:"endpoints"`
	Context    string     `json:"context,omitempty" yaml:"context,omitempty"`
	File       string     `json:"file" yaml:"file"`
}

func whoAmICommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "whoami",
		Short: "Show which cluster commands go to, and as whom",
		Example: `  curatorctl whoami
  curatorctl --context prod whoami -o json`,
		Args: arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := e.connect(cmd.Context()); err != nil {
			return err
		}
		who := e.caller
		v := callerView{
			Name: who.GetName(), Role: "node", ExpireTime: nodeview.Time(who.GetExpireTime()), Cluster: who.GetClusterName(),
			Endpoints: who.GetEndpoints(), Context: e.found.Name, File: e.found.Path, Scope: viewScope(who.GetScope()),
		}
		if who.GetNodeId() == "" {
			v.Role = userRoleName(who.GetUserRole())
		}
		if isData(*format) {
			return writeData(e.stdout, *format, v)
		}
		t := newTable(e.stdout)
		t.row("Name:", v.Name)
		t.row("Role:", v.Role)
		if who.GetScope() != nil {
			t.row("Scope:", nodeview.ScopeFlags(who.GetScope()))
		}
		t.row("Expires:", cmp.Or(when(who.GetExpireTime()), "never"))
		t.row("Cluster:", v.Cluster)
		t.row("Context:", v.Context)
		t.row("File:", v.File)
		return t.flush()
	}
	return cmd
}
