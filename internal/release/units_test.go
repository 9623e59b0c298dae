package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// setting returns the first value of a key in a unit.
func setting(t *testing.T, unit, key string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(unit)
	if match == nil {
		t.Fatalf("the unit has no %s", key)
	}
	return match[1]
}

// verifyUnits has systemd check units of unpacked packages, and returns the text of the first.
func verifyUnits(t *testing.T, unpacked string, names ...string) string {
	t.Helper()
	analyze, dir := testenv.Require(t, "systemd-analyze"), t.TempDir()
	for _, name := range names {
		unit := read(t, unpacked, "usr/lib/systemd/system", name)
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(unit, "=/usr/bin/curator", "="+unpacked+"/usr/bin/curator")), 0o644))
		read(t, unpacked, strings.TrimPrefix(setting(t, unit, "Documentation"), "file:"))
	}
	for _, name := range names {
		// It only warns of a key or a value that it does not know.
		out, err := exec.CommandContext(t.Context(), analyze, "verify", filepath.Join(dir, name)).CombinedOutput()
		if err != nil || strings.Contains(string(out), name) {
			t.Errorf("systemd-analyze verify %s: %v\n%s", name, err, out)
		}
	}
	return read(t, unpacked, "usr/lib/systemd/system", names[0])
}

// checkUnits checks the units of unpacked packages against the other files there.
func checkUnits(t *testing.T, unpacked string) {
	for _, p := range programs {
		if p.Timer != "" {
			verifyUnits(t, unpacked, p.Timer+".timer", p.Timer+".service")
		}
		if !p.Service {
			continue
		}
		unit := verifyUnits(t, unpacked, p.Name+".service")
		help := run(t, filepath.Join(unpacked, "usr/bin", p.Name), "--help")
		settings := unit + read(t, unpacked, setting(t, unit, "EnvironmentFile"))
		for _, match := range regexp.MustCompile(`CURATOR_(\w+)`).FindAllStringSubmatch(settings, -1) {
			contains(t, help, " --"+strings.ToLower(strings.ReplaceAll(match[1], "_", "-"))+" ")
		}
	}
}

// serviceCommand returns a program with the environment that its unit and its shipped settings give it, and then more.
func serviceCommand(t *testing.T, name string, more ...string) (cmd *exec.Cmd, unit string) {
	unit = read(t, root, "docs/deploy", name+".service")
	cmd = exec.CommandContext(t.Context(), testenv.Binary(t, name))
	for _, match := range regexp.MustCompile(`(?m)^Environment=(.*)$`).FindAllStringSubmatch(unit, -1) {
		cmd.Env = append(cmd.Env, strings.Fields(match[1])...)
	}
	cmd.Env = append(cmd.Env, regexp.MustCompile(`(?m)^CURATOR_.*$`).FindAllString(read(t, root, "docs/deploy", name+".env"), -1)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "CURATOR_DATA_DIR=data", "CURATOR_STATE_DIR=data", "CURATOR_HOOKS_DIR=hooks", "CURATOR_CONFIG=data/kube.yaml",
		"CURATOR_LISTEN="+testenv.FreeAddr(t), "CURATOR_PEER_LISTEN="+testenv.FreeAddr(t))
	cmd.Env = append(cmd.Env, more...)
	must(t, os.Mkdir(filepath.Join(cmd.Dir, "data"), 0o700))
	return cmd, unit
}

func TestOnlyLastingErrorsStopAUnit(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for _, c := range []struct {
		program, settings, damaged string
		stops                      bool
		says                       string
	}{
		{"curatord", "", "", true, "set CURATOR_TICKET"},
		{"curatord", "CURATOR_TICKET=word", "", true, "not a ticket"},
		{"curatord", "CURATOR_CLUSTER_NAME=fleet CURATOR_LISTEN=7835", "", true, "not HOST:PORT"},
		{"curatord", "", "member.json", true, "is damaged"},
		{"curatord", "CURATOR_ETCD_QUOTA=lots", "", true, "--etcd-quota"},
		{"curatord", "CURATOR_CLUSTER_NAME=fleet CURATOR_LISTEN=" + taken.Addr().String(), "", false, "is taken"},
		{"curator-agent", "", "", true, "needs a ticket"},
		{"curator-agent", "", "state.json", true, "state.json"},
		{"curator-agent", "CURATOR_TICKET_FILE=late", "", false, "no such file"},
		{"curator-kube", "", "kube.yaml", true, "not valid YAML"},
		{"curator-kube", "", "", false, "kube.yaml"},
	} {
		cmd, unit := serviceCommand(t, c.program, strings.Fields(c.settings)...)
		if c.damaged != "" {
			must(t, os.WriteFile(filepath.Join(cmd.Dir, "data", c.damaged), []byte("{"), 0o600))
		}
		if setting(t, unit, "StartLimitIntervalSec") != "0" || setting(t, unit, "Restart") != "on-failure" {
			t.Errorf("%s.service does not restart for ever", c.program)
		}
		want := "exit status 1"
		if c.stops {
			want = "exit status " + setting(t, unit, "RestartPreventExitStatus")
		}
		if out, err := cmd.CombinedOutput(); fmt.Sprint(err) != want || !strings.Contains(string(out), c.says) {
			t.Errorf("%s with %q: %v: %s\nwant %s and %q", c.program, c.settings, err, out, want, c.says)
		}
	}
}
