package client

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/nodecurator/nodecurator/internal/identity"
)

func containsAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func saved(t *testing.T, cfg Config) (path, text string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "new folder", "config.yaml")
	check(t, cfg.Save(path))
	return path, contents(t, path)
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func wantFile(t *testing.T, path string, want Config, mode os.FileMode) {
	t.Helper()
	got, err := LoadConfig(path)
	check(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	info, err := os.Stat(path)
	check(t, err)
	if info.Mode() != mode {
		t.Errorf("the mode is %v, want %v", info.Mode(), mode)
	}
}

func TestSave(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, testCA, "a:1", "[fd00::1]:7835")
	path, _ := saved(t, cfg)
	wantFile(t, path, cfg, 0o600)

	check(t, os.Chmod(path, 0o644))
	conn := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(path, conn))
	cfg.Cluster = "changed"
	check(t, cfg.Save(conn))
	wantFile(t, path, cfg, 0o600)

	if err := cfg.Save(t.TempDir()); err == nil {
		t.Error("saved over a folder")
	}
}

func TestLoadConfigAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, testCA, "a:1")
	path, text := saved(t, cfg)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	check(t, err)
	for name, variant := range map[string]string{
		"CRLF":           strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM":            "\ufeff" + text,
		"UTF-16":         utf16,
		"separators":     "---\n" + text + "---\n",
		"no version":     strings.Replace(text, "version: 1\n", "", 1),
		"quoted version": strings.Replace(text, "version: 1", `version: "1"`, 1),
		"unknown keys":   text + "colour: blue\n",
	} {
		t.Run(name, func(t *testing.T) {
			check(t, os.WriteFile(path, []byte(variant), 0o600))
			wantFile(t, path, cfg, 0o600)
			moved := cfg
			moved.Endpoints = []string{"[fd00::1]:7835", "b:2"}
			check(t, saveEndpoints(path, cfg.CA, moved.Endpoints))
			wantFile(t, path, moved, 0o600)
		})
	}
}

func TestLoadConfigNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, testCA, "a:1")
	path, text := saved(t, cfg)
	mixed := cfg
	mixed.Key = string(identity.NewKey().PEM())
	_, mixedText := saved(t, mixed)
	secret := strings.Split(cfg.Key, "\n")[2]
	for _, tc := range [][2]string{
		{"# nothing\n", "empty"},
		{cfg.Key, "is it the right file?"},
		{"version: 2\nendpoints: {a: b}\n", "upgrade"},
		{"version: v1\n", "whole number"},
		{"```\n" + text, "not valid YAML"},
		{"apiVersion: v1\nkind: Config\n", `"ca" is missing`},
		{text + "---\n" + text, "second YAML document"},
		{text + "cluster: again\n", "already defined"},
		{text[:len(text)-60], "damaged"},
		{mixedText, "not a pair"},
		{strings.Replace(text, "a:1", "https://a:1", 1), `"https://a:1" is not HOST:PORT`},
		{strings.Replace(text, "a:1", "a", 1), `"a" is not HOST:PORT`},
		{strings.Replace(text, "a:1", "a:65536", 1), "is not HOST:PORT"},
		{strings.Replace(text, "endpoints:", "endpoint:", 1), "no endpoints"},
		{strings.Replace(text, "\n  - a:1", " a:1", 1), "line 4"},
		{text + strings.Repeat("#", maxConfigBytes), "1 MiB"},
	} {
		check(t, os.WriteFile(path, []byte(tc[0]), 0o600))
		_, err := LoadConfig(path)
		if err == nil || !containsAll(err.Error(), []string{path, tc[1]}) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want the path and %q", err, tc[1])
		}
	}
}

func TestDialFileSavesEndpointsAndNothingElse(t *testing.T) {
	t.Parallel()
	first, second := newFake(t, testCA), newFake(t, testCA)
	first.advertise(first.addr, second.addr)
	cfg := configFor(t, testCA, first.addr)
	path, text := saved(t, cfg)
	check(t, os.WriteFile(path, []byte(strings.Replace(text, first.addr, first.addr+" # rack 4", 1)+"# mine\ncolour: blue\n"), 0o600))
	conn := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(path, conn))
	use := func(opts ...Option) {
		c, err := DialFile(conn, opts...)
		check(t, err)
		check(t, read(patient(t), c))
		check(t, c.Close())
	}

	use(WithEndpoints(first.addr))
	wantFile(t, path, cfg, 0o600)
	check(t, os.Chmod(path, 0o400))
	use()
	wantFile(t, path, cfg, 0o400)

	check(t, os.Chmod(path, 0o640))
	use()
	cfg.Endpoints = sortedSet([]string{first.addr, second.addr})
	wantFile(t, path, cfg, 0o640)
	if !containsAll(contents(t, path), []string{configHeader, first.addr + " # rack 4", "# mine\ncolour: blue\n"}) {
		t.Errorf("something was lost:\n%s", contents(t, path))
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 1 {
		t.Errorf("the folder has %v, %v", entries, err)
	}
	first.kill()
	use()
}

func TestSavingEndpointsSparesReplacedFile(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, testCA, "a:1")
	path, _ := saved(t, cfg)
	save := newConfigSaver(path, cfg).saveEndpoints
	for turn := range 10 {
		var writers errgroup.Group
		for i := range 4 {
			writers.Go(func() error { save([]string{fmt.Sprintf("m%d:%d", turn, i+1)}); return nil })
		}
		renewed := configFor(t, testCA, "a:1")
		writers.Go(func() error { return renewed.Save(path) })
		check(t, writers.Wait())
		if got, err := LoadConfig(path); err != nil || got.Key != renewed.Key {
			t.Fatalf("the new key was lost (%v)", err)
		}
	}

	other := configFor(t, identity.NewCA("other"), "b:1")
	check(t, other.Save(path))
	save([]string{"c:1"})
	wantFile(t, path, other, 0o600)

	check(t, os.Remove(path))
	save([]string{"c:1"})
	if _, err := os.Stat(path); err == nil {
		t.Error("a deleted file came back")
	}
}

func TestFindConfig(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_DATA_HOME", "CURATOR_DATA_DIR", "CURATOR_CONFIG", "CURATOR_CONTEXT"} {
		t.Setenv(name, "")
	}
	create := func(parts ...string) string {
		path := filepath.Join(parts...)
		check(t, Config{}.Save(path))
		return path
	}
	want := func(explicit, path string) {
		t.Helper()
		if got, err := FindConfig(explicit); got != path || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, path)
		}
	}
	// Each step outranks those before it.
	want("", create(home, ".local", "share", "curator", "admin.yaml"))
	t.Setenv("XDG_DATA_HOME", filepath.Join(home, "xdg"))
	want("", create(home, "xdg", "curator", "admin.yaml"))
	t.Setenv("CURATOR_DATA_DIR", filepath.Join(home, "data"))
	want("", create(home, "data", "admin.yaml"))
	configDir, err := os.UserConfigDir()
	check(t, err)
	want("", create(configDir, "curator", "config.yaml"))
	prod, test := create(configDir, "curator", "contexts", "prod.yaml"), create(configDir, "curator", "contexts", "test.yaml")
	check(t, os.WriteFile(filepath.Join(configDir, "curator", "current-context"), []byte("\ufeffprod\r\n"), 0o600))
	want("", prod)
	t.Setenv("CURATOR_CONTEXT", "test")
	want("", test)
	t.Setenv("CURATOR_CONTEXT", "")
	t.Setenv("CURATOR_CONFIG", "missing.yaml")
	want("", "missing.yaml")
	want("flag.yaml", "flag.yaml")
}
