// Package layout has only tests. They keep the module's imports pointing one way, its commands small and the links
// in its manual whole.
package layout

import (
	"bytes"
	"errors"
	"go/build"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	module = "github.com/nodecurator/nodecurator/"
	root   = "../../.."
)

// tools are written against the public API, so that anyone else could have written them.
var tools = []string{"internal/tools", "internal/dev/bench"}

// serverOnly reports whether an entry of order is beyond the reach of tools.
func serverOnly(entry string) bool {
	return strings.HasPrefix(entry, "internal/server/") || entry == "internal/node" || entry == "management"
}

// order lists the layers from the top. A package may import from its own layer and from those below it. One that is
// not named ranks with its nearest parent that is.
var order = [][]string{
	{"cmd"},
	{"internal/dev", "internal/dev/bench", "internal/release"},
	{"internal/tools"},
	{"curator/curatortest"},
	{"curator"},
	{"internal/server/bootstrap"}, // a member joins as a client of the others
	{"curator/agent"},
	{"curator/client"},
	{"management"},
	{"internal/server/httpapi"},
	{"internal/server/rpc", "internal/server/store/storetest"},
	{"internal/server/peer", "internal/server/membership", "internal/server/schedule", "internal/server/replay", "internal/server/rotation"},
	{"internal/server/auth"},
	{"internal/server/watch", "internal/server/health", "internal/server/backup", "internal/server/history"},
	{"internal/server/records"},
	{"internal/server/store"},
	{"internal/server/admission", "internal/server/consensus"},
	{"internal/server/load", "internal/server/budget", "internal/server/deadline"},
	{"internal/node"},
	{"internal/receipt"},
	{"internal/identity", "internal/changestream"},
	{
		"internal/fault", "internal/version", "internal/nodeview", "internal/daemon", "internal/monitor", "internal/freeport",
		"internal/datadir", "internal/contexts", "internal/wire", "internal/atomicfile", "internal/bounded", "internal/wait", "internal/hardware", "internal/connlimit",
		"internal/agefile",
		"internal/dev/testenv", // for the packages that help other packages' tests
	},
	{"labels"},
	{"proto"},
}

// place returns the entry of order that pkg ranks with, and its layer, which is -1 if there is none.
func place(pkg string) (entry string, layer int) {
	for entry = pkg; entry != "."; entry = path.Dir(entry) {
		if layer := slices.IndexFunc(order, func(entries []string) bool { return slices.Contains(entries, entry) }); layer >= 0 {
			return entry, layer
		}
	}
	return "", -1
}

// violations lists the rules that a package breaks with these imports.
func violations(pkg string, imports []string) []string {
	from, layer := place(pkg)
	if layer < 0 {
		return []string{"has no place in the order; give it one"}
	}
	var found []string
	for _, imported := range imports {
		host, _, _ := strings.Cut(imported, "/")
		to, toLayer := "", len(order)
		if ours, ok := strings.CutPrefix(imported, module); ok {
			to, toLayer = place(ours)
		}
		switch {
		case imported == "C":
			found = append(found, "uses cgo")
		case from == "labels" && strings.Contains(host, "."):
			found = append(found, "may use only the standard library, but imports "+imported)
		case 0 <= toLayer && toLayer < layer:
			found = append(found, "imports "+to+", which is above it")
		case slices.Contains(tools, from) && serverOnly(to):
			found = append(found, "may use only the public API, but imports "+to)
		}
	}
	return found
}

// packages returns the non-test imports of each package, on every system that something is built for. It reads the
// files itself, so that "go test" notices a change to them.
func packages(t *testing.T) map[string][]string {
	t.Helper()
	found := make(map[string][]string)
	err := fs.WalkDir(os.DirFS(root), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if dir != "." && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		for _, system := range []string{"linux", "darwin", "windows"} {
			context := build.Default
			context.GOOS, context.CgoEnabled = system, true
			pkg, err := context.ImportDir(filepath.Join(root, dir), 0)
			if _, none := errors.AsType[*build.NoGoError](err); none {
				continue
			} else if err != nil {
				return err
			}
			found[dir] = slices.Compact(slices.Sorted(slices.Values(append(found[dir], pkg.Imports...))))
		}
		return nil
	})
	if err != nil || len(found["labels"]) == 0 {
		t.Fatalf("found %d packages: %v", len(found), err)
	}
	return found
}

func goCommand(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return out
}

func TestImportsPointDown(t *testing.T) {
	all := packages(t)
	for _, pkg := range slices.Sorted(maps.Keys(all)) {
		for _, violation := range violations(pkg, all[pkg]) {
			t.Errorf("%s %s", pkg, violation)
		}
	}
}

func TestTheRulesCatchWhatTheyShould(t *testing.T) {
	for _, c := range []struct {
		pkg, imported string
		want          []string
	}{
		{"curator", module + "curator/client", nil},
		{"internal/tools/cli", module + "internal/nodeview", nil},
		{"internal/tools/cli", module + "internal/tools/web", nil},
		{"internal/server/store/index", module + "internal/server/store", nil},
		{"labels", "net/netip", nil},
		{"curator/client", module + "curator", []string{"imports curator, which is above it"}},
		{"internal/server/store/index", module + "internal/server/watch/hub", []string{"imports internal/server/watch, which is above it"}},
		{"internal/tools/kube/drain", module + "internal/node", []string{"may use only the public API, but imports internal/node"}},
		{"labels", "golang.org/x/text", []string{"may use only the standard library, but imports golang.org/x/text"}},
		{"internal/server/store", "C", []string{"uses cgo"}},
		{"internal/stores", "fmt", []string{"has no place in the order; give it one"}},
	} {
		if diff := cmp.Diff(c.want, violations(c.pkg, []string{c.imported})); diff != "" {
			t.Errorf("%s importing %s: %s", c.pkg, c.imported, diff)
		}
	}
}

func TestHeavyLibrariesStayOut(t *testing.T) {
	const etcdServer, clientGo = "go.etcd.io/etcd/server/", "k8s.io/client-go/"
	all := packages(t)
	for pkg, banned := range map[string][]string{
		"cmd/curator-agent": {etcdServer, clientGo},
		"cmd/curatord":      {clientGo},
		"internal/identity": {"go.etcd.io/"},
		"internal/daemon":   {"github.com/prometheus/"},
	} {
		if _, exists := all[pkg]; !exists {
			continue
		}
		linked := strings.Fields(string(goCommand(t, "list", "-deps", "./"+pkg)))
		for _, prefix := range banned {
			if i := slices.IndexFunc(linked, func(dep string) bool { return strings.HasPrefix(dep, prefix) }); i >= 0 {
				t.Errorf("%s links %s", pkg, linked[i])
			}
		}
	}
}

func TestTopLevelFolders(t *testing.T) {
	// dist is where packages are built, and git ignores it.
	allowed := []string{"cmd", "curator", "docs", "internal", "labels", "management", "proto", "dist"}
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && !strings.HasPrefix(name, ".") && !slices.Contains(allowed, name) {
			t.Errorf("%s is a new top-level folder; move it under one of %v", name, allowed)
		}
	}
}

// A replace directive breaks "go install", and does not apply to modules that import this one.
func TestNoReplaceDirective(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(strings.TrimSpace(line), "replace") {
			t.Errorf("go.mod has %q", line)
		}
	}
}
