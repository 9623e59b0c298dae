package main

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

const root = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

// runIn returns the output of a command that must succeed. env adds to the test's own.
func runIn(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := output(cmd)
	must(t, err)
	return out
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	return runIn(t, "", nil, name, args...)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in\n%s", part, text)
		}
	}
}

// runJob runs the main job in a scratch folder, with the commands in bin.
func runJob(t *testing.T, bin string) {
	env := []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "API=" + testenv.FreeAddr(t), "PEER=" + testenv.FreeAddr(t)}
	testscript.Run(t, testscript.Params{Files: []string{"../dev/integration/testdata/job.txtar"}, Setup: func(e *testscript.Env) error {
		e.Vars = append(e.Vars, env...)
		return nil
	}})
}

func TestPackages(t *testing.T) {
	t.Parallel()
	testenv.Require(t, "dpkg-deb")
	out, unpacked := t.TempDir(), t.TempDir()
	debs := map[string]string{}
	for _, p := range programs {
		file, err := pkg{program: p, format: "deb", root: root, binary: testenv.Binary(t, p.Name), version: "v1.2.3-rc.1", arch: runtime.GOARCH, compression: "none"}.write(t.Context(), out)
		must(t, err)
		debs[p.Name] = file
		run(t, "dpkg-deb", "--extract", file, unpacked)
	}

	for _, p := range programs {
		t.Run(p.Name, func(t *testing.T) {
			contains(t, run(t, "dpkg-deb", "--field", debs[p.Name]), "Package: "+p.Name+"\n", "Version: 1.2.3~rc.1\n", "Architecture: "+runtime.GOARCH)
			for line := range strings.Lines(run(t, "dpkg-deb", "--contents", debs[p.Name])) {
				entry := strings.Fields(line)
				mode, owner, path := entry[0], entry[1], entry[len(entry)-1]
				want := "-rw-r--r--"
				switch {
				case strings.HasPrefix(path, "./var"):
					t.Errorf("the package owns %s, which its removal could delete", path)
				case strings.HasSuffix(path, "/"):
					want = "drwxr-xr-x"
				case path == "./usr/bin/"+p.Name:
					want = "-rwxr-xr-x"
				case strings.HasSuffix(path, ".env"):
					want = "-rw-------"
				}
				if mode != want || owner != "root/root" {
					t.Errorf("want %s root/root, got %s", want, line)
				}
			}

			control := t.TempDir()
			run(t, "dpkg-deb", "--control", debs[p.Name], control)
			runIn(t, unpacked, nil, "md5sum", "--check", filepath.Join(control, "md5sums"))
			if p.Service {
				contains(t, read(t, control, "conffiles"), "/etc/curator/"+p.Name+".env\n")
			}
			if p.Unit() != "" {
				contains(t, read(t, control, "prerm"), "disable "+p.Unit())
				for _, script := range []string{"postinst", "prerm", "postrm"} {
					run(t, "sh", "-n", filepath.Join(control, script))
				}
			}

			binary := filepath.Join(unpacked, "usr/bin", p.Name)
			contains(t, run(t, binary, "__complete", "--vers"), "--version")
			for _, script := range []string{"bash-completion/completions/" + p.Name, "zsh/vendor-completions/_" + p.Name, "fish/vendor_completions.d/" + p.Name + ".fish"} {
				contains(t, read(t, unpacked, "usr/share", script), " __complete ", p.Name)
			}
		})
	}
	t.Run("units", func(t *testing.T) { checkUnits(t, unpacked) })
	t.Run("job", func(t *testing.T) { runJob(t, filepath.Join(unpacked, "usr/bin")) })
}

func TestEveryCommandHasAVersion(t *testing.T) {
	t.Parallel()
	commands, err := os.ReadDir(filepath.Join(root, "cmd"))
	must(t, err)
	for _, c := range commands {
		if got := strings.Fields(run(t, testenv.Binary(t, c.Name()), "--version")); len(got) < 2 || got[0] != c.Name() || got[len(got)-1] != "devel" {
			t.Errorf("%s --version printed %q", c.Name(), got)
		}
	}
}

func TestVersionsSortAsReleasesDo(t *testing.T) {
	dpkg := testenv.Require(t, "dpkg")
	rising := []string{"0.0.0-20260101120000-f00", "0.0.0-20260102120000-0ab", "v0.1.0", "1.0.0-rc.1", "1.0.0-rc.2", "1.0.0", "1.0.10"}
	for i, version := range rising[1:] {
		must(t, (&release{version: version, systems: knownSystems, architectures: knownArchitectures}).check())
		run(t, dpkg, "--compare-versions", packageVersion(rising[i]), "lt", packageVersion(version))
	}
}

func TestMistakesAreRefusedBeforeAnythingIsBuilt(t *testing.T) {
	for _, arg := range []string{"--version=latest", "--version=1.2.3 -X a=b", "--arch=x86_64", "--arch=", "--os=macos"} {
		cmd, out := newCommand(), filepath.Join(t.TempDir(), "dist")
		cmd.SetArgs([]string{"--out", out, arg})
		cmd.SetErr(io.Discard)
		flag, _, _ := strings.Cut(arg, "=")
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: got %v", arg, err)
		}
		if _, err := os.Stat(out); err == nil {
			t.Errorf("%s: the folder was made", arg)
		}
	}
}

// newConsumer returns a new module's folder, with that text after the first line of its go.mod.
func newConsumer(t *testing.T, goMod string) string {
	dir := t.TempDir()
	must(t, cmp.Or(
		os.CopyFS(dir, os.DirFS("testdata/consumer")),
		os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/consumer\n"+goMod), 0o644),
	))
	return dir
}

func TestAnotherModuleUsesTheClientAndTheTestCluster(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs(root)
	must(t, err)
	// It requires what this module does, as after "go mod tidy", so it needs no download and little compiling.
	_, requirements, _ := strings.Cut(read(t, root, "go.mod"), "\n")
	dir := newConsumer(t, requirements)
	must(t, os.WriteFile(filepath.Join(dir, "go.sum"), []byte(read(t, root, "go.sum")), 0o644))
	env := []string{"GOPROXY=off", "GOWORK=off"}
	runIn(t, dir, env, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+checkout)
	contains(t, runIn(t, dir, env, "go", "test", "-v", "-count=1", "-vet=off"), "--- PASS: TestConsumer")
}

func TestAnRPMKeepsItsSettingsAndHasItsScripts(t *testing.T) {
	t.Parallel()
	rpm := testenv.Require(t, "rpm")
	p := programs[slices.IndexFunc(programs, func(p program) bool { return p.Name == "curator-agent" })]
	file, err := pkg{program: p, format: "rpm", root: root, binary: testenv.Binary(t, p.Name), version: "v1.2.3-rc.1", arch: "amd64"}.write(t.Context(), t.TempDir())
	must(t, err)
	query := func(args ...string) string {
		return run(t, rpm, append([]string{"--dbpath", t.TempDir(), "--query", "--package", file}, args...)...)
	}
	contains(t, query("--queryformat", "%{NAME} %{VERSION} %{ARCH}\n[%{FILEMODES:perms} %{FILEFLAGS:fflags} %{FILENAMES}\n]"),
		"curator-agent 1.2.3~rc.1 x86_64", "-rwxr-xr-x  /usr/bin/curator-agent", "-rw------- cn /etc/curator/curator-agent.env", "drwxr-xr-x  /etc/curator/hooks")
	contains(t, query("--scripts"), "try-restart curator-agent.service", "disable curator-agent.service")
}
