//go:build !race

package compat

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"

// missing returns what before has and after lacks.
func missing(before, after []string) []string {
	return slices.DeleteFunc(slices.Clone(before), func(item string) bool { return slices.Contains(after, item) })
}

// jsonShape returns the path and the type of every value in a document.
func jsonShape(path string, value json.RawMessage) (shape []string) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case json.Unmarshal(value, &object) == nil:
		for key, field := range object {
			shape = append(shape, jsonShape(path+"."+key, field)...)
		}
	case json.Unmarshal(value, &list) == nil:
		for _, item := range list {
			shape = append(shape, jsonShape(path+"[]", item)...)
		}
	case json.Unmarshal(value, new(string)) == nil:
		return []string{path + " string"}
	case json.Unmarshal(value, new(bool)) == nil:
		return []string{path + " bool"}
	default:
		return []string{path + " number"}
	}
	return append(shape, path)
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^  (-\w, |    )(--[a-z0-9-]+)`)
)

// flagsOf returns a command, its flags and their shorthands, and those of all below it, as their help shows them.
func flagsOf(t *testing.T, program string, command ...string) []string {
	help, name := run(t, "", program, append(slices.Clone(command), "--help")...), strings.Join(append([]string{filepath.Base(program)}, command...), " ")
	surface := []string{name}
	for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
		surface = append(surface, name+" "+flag[2])
		if short := strings.TrimSpace(flag[1]); short != "" {
			surface = append(surface, name+" "+short+flag[2])
		}
	}
	_, commands, _ := strings.Cut(help, "Available Commands:")
	commands, _, _ = strings.Cut(commands, "\n\n")
	for _, sub := range commandLine.FindAllStringSubmatch(commands, -1) {
		surface = append(surface, flagsOf(t, program, append(slices.Clone(command), sub[1])...)...)
	}
	return surface
}

func TestNoCommandOrFlagHasGone(t *testing.T) {
	t.Parallel()
	for name, sample := range map[string]string{
		"curatord": "curatord restore --data-dir", "curatorctl": "curatorctl node role add -y,--yes", "curator-agent": "curator-agent --hooks-dir",
		"curator-kube": "curator-kube --once", "curator-bench": "curator-bench scale --only",
	} {
		before := flagsOf(t, released(t, name))
		if !slices.Contains(before, sample) {
			t.Errorf("the help of %s was misread: %q", name, before)
		}
		if lost := missing(before, flagsOf(t, today(t, name))); len(lost) > 0 {
			t.Errorf("these have gone: %q", lost)
		}
	}
}

// jsonTag matches a field of a struct, and a key that the streamed export writes.
var jsonTag = regexp.MustCompile(`(?:json:|writeValue\(e, )"(\w+)`)

// jsonNames also finds the fields that are left out of most output.
func jsonNames(t *testing.T, checkout string) (names []string) {
	must(t, fs.WalkDir(os.DirFS(checkout), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "proto/") {
			return err
		}
		source, err := os.ReadFile(filepath.Join(checkout, path))
		for _, tag := range jsonTag.FindAllSubmatch(source, -1) {
			names = append(names, string(tag[1]))
		}
		return err
	}))
	return names
}

func TestNoJSONFieldHasGone(t *testing.T) {
	before := jsonNames(t, releasedSources(t))
	if lost := missing(before, jsonNames(t, root)); len(lost) > 0 || !slices.Contains(before, "replacement_pending") {
		t.Errorf("of %d fields, these have gone: %q", len(before), lost)
	}
}

// allowedChange is one in a package that only curatord can use, or a new RPC. A fake of a generated client survives
// that by embedding the interface, as gRPC advises.
var allowedChange = regexp.MustCompile(`^- (\./(management|proto/curator/(storage|peer)/v1)\b|\./proto/curator/v1\.\w+ServiceClient\.\w+: added$)`)

func incompatibleChanges(t *testing.T, before, after string) (changes []string) {
	var exports []string
	for _, checkout := range []string{before, after} {
		file := filepath.Join(t.TempDir(), "api")
		run(t, checkout, "go", "run", apidiff, "-m", "-w", file, "github.com/nodecurator/nodecurator")
		exports = append(exports, file)
	}
	for line := range strings.Lines(run(t, after, "go", "run", apidiff, "-m", "-incompatible", exports[0], exports[1])) {
		if line := strings.TrimSpace(line); !allowedChange.MatchString(line) {
			changes = append(changes, line)
		}
	}
	return changes
}

func TestTheGoAPIHasNoIncompatibleChange(t *testing.T) {
	t.Parallel()
	if changes := incompatibleChanges(t, releasedSources(t), root); len(changes) > 0 {
		t.Error(strings.Join(changes, "\n"))
	}
}

func TestTheChecksCatchALoss(t *testing.T) {
	t.Parallel()
	shape := func(text string) []string { return jsonShape("", json.RawMessage(text)) }
	lost := missing(shape(`[{"a": 1, "b": {"c": "x"}, "d": true}]`), shape(`[{"a": "1", "b": {"e": "x"}, "d": false, "f": 1}]`))
	slices.Sort(lost)
	if want := []string{"[].a number", "[].b.c string"}; !slices.Equal(lost, want) {
		t.Errorf("got %q, want %q", lost, want)
	}

	module := func(source string) string {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, fstest.MapFS{
			"go.mod":           {Data: []byte("module github.com/nodecurator/nodecurator\ngo 1.26\n")},
			"labels/labels.go": {Data: []byte("package labels\n" + source)},
		}))
		return dir
	}
	if changes := incompatibleChanges(t, module("func Parse() {}"), module("func Read() {}")); len(changes) != 1 {
		t.Errorf("a function that has gone gives %q", changes)
	}
}
