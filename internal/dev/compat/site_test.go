//go:build !race

package compat

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/child"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// site is a folder in which members, agents and curatorctl run.
type site struct {
	t   *testing.T
	dir string
	// flags has those of each member, by name.
	flags     map[string][]string
	processes map[string]*process
}

type process struct {
	cmd  *exec.Cmd
	log  *testenv.Buffer
	done <-chan struct{}
}

// newSite founds a cluster with one member, called m1.
func newSite(t *testing.T, server build) *site {
	s := &site{t: t, dir: t.TempDir(), flags: map[string][]string{}, processes: map[string]*process{}}
	s.addMember(server, "m1", "--heartbeat-interval", "100ms", "--heartbeat-timeout", "1s")
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) launch(name, program string, args ...string) *process {
	p := &process{cmd: exec.Command(program, args...), log: &testenv.Buffer{}}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = s.dir, p.log, p.log
	var err error
	p.done, err = child.Start(p.cmd, nil)
	must(s.t, err)
	s.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // it may have ended already
		<-p.done
		if s.t.Failed() {
			s.t.Logf("%s said:\n%s", p.cmd, p.log)
		}
	})
	s.processes[name] = p
	return p
}

// wait fails unless the process ends by itself, with exit status 0.
func (s *site) wait(name string) {
	s.t.Helper()
	p := s.processes[name]
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		s.t.Fatalf("%s is still running", name)
	}
	if !p.cmd.ProcessState.Success() {
		s.t.Fatalf("%s ended with %v", name, p.cmd.ProcessState)
	}
}

func (s *site) stop(name string) {
	s.t.Helper()
	must(s.t, s.processes[name].cmd.Process.Signal(syscall.SIGTERM))
	s.wait(name)
}

func (s *site) addMember(server build, name string, firstFlags ...string) {
	s.t.Helper()
	s.flags[name] = []string{"--name", name, "--data-dir", name, "--listen", testenv.FreeAddr(s.t), "--peer-listen", testenv.FreeAddr(s.t)}
	s.startMember(server, name, firstFlags...)
}

func (s *site) startMember(server build, name string, more ...string) {
	s.t.Helper()
	p := s.launch(name, server(s.t, "curatord"), slices.Concat(s.flags[name], more)...)
	testenv.Eventually(s.t, name+" serves", func() error {
		if !strings.Contains(p.log.String(), "serving") {
			return fmt.Errorf("it said %q", p.log)
		}
		return nil
	})
}

func (s *site) restartMember(server build, name string) {
	s.t.Helper()
	s.stop(name)
	s.startMember(server, name)
}

func ctlArgs(line string) []string {
	return append([]string{"--config", "m1/admin.yaml", "--timeout", "2m", "--yes"}, strings.Fields(line)...)
}

func (s *site) ctl(tools build, line string) string {
	s.t.Helper()
	return strings.TrimSpace(run(s.t, s.dir, tools(s.t, "curatorctl"), ctlArgs(line)...))
}

func (s *site) ctlFails(tools build, line, saying string) {
	s.t.Helper()
	fails(s.t, saying, s.dir, tools(s.t, "curatorctl"), ctlArgs(line)...)
}

// startAgent runs an agent whose clean-up leaves the file NAME.wiped. It enrols with the ticket if it never has.
func (s *site) startAgent(tools build, name, ticket string, more ...string) {
	s.t.Helper()
	if _, err := os.Stat(s.path("hooks")); err != nil {
		// The shell writes it, since a file that this process has open could not be executed by a child of another test.
		run(s.t, s.dir, "sh", "-c", `mkdir hooks && printf '#!/bin/sh\ntouch "$CURATOR_STATE_DIR.wiped"\n' >hooks/decommission && chmod +x hooks/decommission`)
	}
	s.launch(name, tools(s.t, "curator-agent"), append([]string{"--name", name, "--state-dir", name, "--hooks-dir", "hooks", "--ticket", ticket}, more...)...)
	s.ctl(tools, "node wait "+name+" --for health=HEALTHY")
}

func (s *site) wantWiped(names ...string) {
	s.t.Helper()
	got, err := fs.Glob(os.DirFS(s.dir), "*.wiped")
	must(s.t, err)
	for i := range got {
		got[i] = strings.TrimSuffix(got[i], ".wiped")
	}
	if !slices.Equal(got, names) {
		s.t.Fatalf("%v are wiped, want %v", got, names)
	}
}
