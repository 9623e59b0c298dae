package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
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

// checkUnits checks the services of unpacked packages against the other files there.
func checkUnits(t *testing.T, unpacked string) {
	analyze := testenv.Require(t, "systemd-analyze")
	for _, p := range programs {
		if !p.Service {
			continue
		}
		unit := read(t, unpacked, "usr/lib/systemd/system", p.Name+".service")
		moved := filepath.Join(t.TempDir(), p.Name+".service")
		must(t, os.WriteFile(moved, []byte(strings.ReplaceAll(unit, "=/usr/bin/", "="+unpacked+"/usr/bin/")), 0o644))
		// It only warns of a key or a value that it does not know.
		out, err := exec.CommandContext(t.Context(), analyze, "verify", moved).CombinedOutput()
		if err != nil || strings.Contains(string(out), p.Name+".service") {
			t.Errorf("systemd-analyze verify %s.service: %v\n%s", p.Name, err, out)
		}
		read(t, unpacked, strings.TrimPrefix(setting(t, unit, "Documentation"), "file:"))

		help := run(t, filepath.Join(unpacked, "usr/bin", p.Name), "--help")
		settings := unit + read(t, unpacked, setting(t, unit, "EnvironmentFile"))
		for _, match := range regexp.MustCompile(`CURATOR_(\w+)`).FindAllStringSubmatch(settings, -1) {
			contains(t, help, " --"+strings.ToLower(strings.ReplaceAll(match[1], "_", "-"))+" ")
		}

		seconds := func(key string) int {
			n, err := strconv.Atoi(setting(t, unit, key))
			must(t, err)
			return n
		}
		if seconds("StartLimitBurst")*seconds("RestartSec") >= seconds("StartLimitIntervalSec") {
			t.Errorf("%s.service restarts too slowly ever to reach its limit", p.Name)
		}
	}
}

func TestTheServiceFoundsAClusterOnlyWhenToldTo(t *testing.T) {
	unit := read(t, root, "docs/deploy/curatord.service")
	guard := strings.ReplaceAll(setting(t, unit, "ExecStartPre"), "$$", "$")
	shipped := regexp.MustCompile(`(?m)^CURATOR_.*$`).FindAllString(read(t, root, "docs/deploy/curatord.env"), -1)
	member := t.TempDir()
	must(t, os.WriteFile(filepath.Join(member, "member.json"), nil, 0o600))
	for variable, starts := range map[string]bool{
		"CURATOR_LISTEN=192.0.2.1:7835": false,
		"CURATOR_CLUSTER_NAME=fleet":    true,
		"CURATOR_TICKET=word":           true,
		"CURATOR_DATA_DIR=" + member:    true,
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", guard)
		cmd.Env = append(append([]string{"CURATOR_DATA_DIR=" + t.TempDir()}, shipped...), variable)
		if out, err := cmd.CombinedOutput(); (err == nil) != starts || !starts && !strings.Contains(string(out), "set CURATOR_TICKET") {
			t.Errorf("with %s: %v: %s", variable, err, out)
		}
	}
}
