package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/contexts"
)

func configAddCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "add NAME FILE",
		Short: "Keep a copy of a config file as a context",
		Long: `Keep a copy of a config file under a name, for --context and "config use". The copy
goes to curator/contexts in your config folder, for you alone to read.`,
		Example:           "  curatorctl config add prod oncall.yaml",
		Args:              arguments(2, 2),
		ValidArgsFunction: positions(nothing, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), nothing),
		RunE: func(_ *cobra.Command, args []string) error {
			path, err := contexts.PathOf(args[0])
			if err != nil {
				return usageError{err}
			}
			cfg, err := client.LoadConfig(args[1])
			if err != nil {
				return err
			}
			if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("there is a context %s already; choose another name, or run curatorctl config remove %[1]s", args[0])
			}
			if err := atomicfile.MkdirAll(filepath.Dir(path)); err != nil {
				return err
			}
			if err := cfg.Save(path); err != nil {
				return err
			}
			e.resultf("context %s added, for the cluster %s", args[0], cfg.Cluster)
			e.notef("Use it with --context %s, or from now on with: curatorctl config use %[1]s", args[0])
			return nil
		},
	}
}

func configUseCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "use NAME",
		Short: "Choose the context for later commands",
		Long: `Choose the context for later commands, in every shell. The context "default" is the
config file that is found without one. In a script, give --context instead.`,
		Example:           "  curatorctl config use prod",
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(completeContexts, nothing),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := contexts.Use(args[0]); err != nil {
				return err
			}
			e.resultf("now using the context %s", args[0])
			for _, name := range []string{"CURATOR_CONFIG", "CURATOR_CONTEXT"} {
				if os.Getenv(name) != "" {
					e.notef("Warning: %s is set, and counts instead until you unset it.", name)
				}
			}
			return nil
		},
	}
}

func configRemoveCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:               "remove NAME",
		Short:             "Delete a context, and the key in it",
		Example:           "  curatorctl config remove staging",
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(completeContexts, nothing),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == contexts.Default {
				return usagef("the context %s is not a copy, so it is left alone; see its file in curatorctl config list", contexts.Default)
			}
			found, err := contexts.Named(args[0])
			if err != nil {
				return err
			}
			if err := e.confirm(cmd.Context(), fmt.Sprintf("Delete %s, which may have the only copy of its key?", found.Path)); err != nil {
				return err
			}
			if err := os.Remove(found.Path); err != nil {
				return err
			}
			e.resultf("context %s removed", found.Name)
			// To fall back to another cluster would be worse than to fail.
			if current, _ := contexts.Current(); current == found.Name {
				e.notef("It was in use, so choose another with curatorctl config use.")
			}
			return nil
		},
	}
}

// contextView is a context in JSON and YAML.
type contextView struct {
	// Name is empty for a file from --config or CURATOR_CONFIG.
	Name      string   `json:"name" yaml:"name"`
	Current   bool     `json:"current" yaml:"current"`
	Cluster   string   `json:"cluster" yaml:"cluster"`
	Endpoints []string `json:"endpoints" yaml:"endpoints"`
	File      string   `json:"file" yaml:"file"`
	Error     string   `json:"error,omitempty" yaml:"error,omitempty"`
}

func configListCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List contexts, and mark the one in use",
		Example: "  curatorctl config list",
		Args:    arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(*cobra.Command, []string) error {
		list, err := contexts.List()
		if err != nil {
			return err
		}
		current, err := e.findConfig()
		if err != nil {
			e.notef("Warning: %s.", message(err))
		} else if current.Name == "" {
			list = append(list, current)
		}
		views := convert(list, func(c contexts.Context) contextView {
			cfg, err := client.LoadConfig(c.Path)
			v := contextView{Name: c.Name, Current: c == current, Cluster: cfg.Cluster, Endpoints: append([]string{}, cfg.Endpoints...), File: c.Path}
			if err != nil {
				v.Error = message(err)
				e.notef("Warning: %s.", v.Error)
			}
			return v
		})
		if isData(*format) {
			return writeData(e.stdout, *format, views)
		}
		t := newTable(e.stdout, "CURRENT", "NAME", "CLUSTER", "ENDPOINTS", "FILE")
		for _, v := range views {
			t.row(map[bool]string{true: "*", false: " "}[v.Current], v.Name, v.Cluster, strings.Join(v.Endpoints, ","), v.File)
		}
		return t.flush()
	}
	return cmd
}

func completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	list, _ := contexts.List()
	return convert(list, func(c contexts.Context) string { return c.Name }), cobra.ShellCompDirectiveNoFileComp
}

// checkShadowedContext is for startup, whose --context names a context of the kubeconfig. It refuses a name that is also
// a context of curatorctl, other than the one in use, since the user may have meant that cluster.
func (e *env) checkShadowedContext(name string) error {
	if e.configFile != "" || name == contexts.Default {
		return nil
	}
	meant, unknown := contexts.Named(name)
	if current, _ := e.findConfig(); unknown != nil || current == meant || current.Name == "" && sameCluster(current, meant) {
		return nil //nolint:nilerr // it is no name of ours
	}
	return usagef("for this command --context names a context of the kubeconfig, but %s is also one of curatorctl; "+
		"say which cluster you mean, with --config FILE or with CURATOR_CONTEXT=%[1]s", name)
}

// checkUnusedContext is for a plan that needs no kubeconfig. If the user has contexts, a --context that is none of
// them is most likely misspelt.
func (e *env) checkUnusedContext(name string) error {
	list, _ := contexts.List()
	if name == "" || e.configFile != "" || !slices.ContainsFunc(list, func(c contexts.Context) bool { return c.Name != contexts.Default }) {
		return nil
	}
	if current, _ := e.findConfig(); current.Name == name || name != contexts.Default && slices.ContainsFunc(list, func(c contexts.Context) bool { return c.Name == name }) {
		return nil
	}
	return usagef("--context %s names a context of the kubeconfig, which this plan does not use; for one of curatorctl, set CURATOR_CONTEXT", name)
}

func sameCluster(a, b contexts.Context) bool {
	first, errFirst := client.LoadConfig(a.Path)
	second, errSecond := client.LoadConfig(b.Path)
	return errFirst == nil && errSecond == nil && (first.CA == second.CA || first.CA == second.NextCA || first.NextCA == second.CA)
}
