package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const moveClients = v1.RotationStep_ROTATION_STEP_MOVE_CLIENTS

// quickConfig is newConfig for a founder whose agents hear of a rotation soon.
func quickConfig(t testing.TB, name string) curator.Config {
	config := newConfig(t, name)
	config.HeartbeatInterval, config.HeartbeatTimeout = 500*time.Millisecond, 2*time.Second
	return config
}

// dialFile saves a config, and returns a client that keeps that file up to date.
func dialFile(t testing.TB, config client.Config) (_ *client.Client, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "config.yaml")
	must(t, config.Save(path))
	c := is(client.DialFile(path)).ok(t)
	t.Cleanup(func() { _ = c.Close() })
	return c, path
}

func rotationOf(t testing.TB, admin *client.Client) *v1.CARotation {
	t.Helper()
	is(admin.Curator().WhoAmI(limit(t), &v1.WhoAmIRequest{})).ok(t) // as each command begins
	return is(admin.Management().GetCARotation(limit(t), &v1.GetCARotationRequest{})).ok(t).Rotation
}

func startRotation(t testing.TB, admin *client.Client) {
	t.Helper()
	is(admin.Management().StartCARotation(limit(t), &v1.StartCARotationRequest{})).ok(t)
}

// awaitStep waits until the rotation is at a step, and just these members, nodes and users have yet to follow.
func awaitStep(t testing.TB, admin *client.Client, step v1.RotationStep, waitingFor ...string) (r *v1.CARotation) {
	t.Helper()
	becomes(t, "the rotation gets on", fmt.Sprint(step, waitingFor), func() string {
		r = rotationOf(t, admin)
		var left []string
		for _, m := range r.Members {
			if m.Step != r.Step {
				left = append(left, m.Name)
			}
		}
		for _, p := range append(r.PendingNodes, r.PendingUsers...) {
			left = append(left, p.Name)
		}
		return fmt.Sprint(r.Step, left)
	})
	return r
}

func finishRotation(t testing.TB, admin *client.Client, force bool) result[*v1.FinishCARotationResponse] {
	return is(admin.Management().FinishCARotation(limit(t), &v1.FinishCARotationRequest{Force: force}))
}

// rotate takes a cluster through a whole rotation that leaves these behind.
func rotate(t testing.TB, admin *client.Client, left ...string) {
	t.Helper()
	startRotation(t, admin)
	awaitStep(t, admin, moveClients, left...)
	finishRotation(t, admin, len(left) > 0).ok(t)
}

// testAgent is an agent that can be stopped and started, and whose clean-up only counts its runs.
type testAgent struct {
	config agent.Config
	log    *testenv.Buffer
	wipes  atomic.Int32
	stop   func()
}

func newTestAgent(t testing.TB, name, ticket string) *testAgent {
	m := &testAgent{stop: func() {}}
	m.config = agent.Config{Name: name, Ticket: ticket, StateDir: t.TempDir(), Decommission: func(context.Context, *v1.Node) error {
		m.wipes.Add(1)
		return nil
	}}
	t.Cleanup(func() { m.stop() })
	return m
}

// start runs the agent afresh, with an empty log.
func (m *testAgent) start(t testing.TB) *testAgent {
	m.stop()
	m.log = &testenv.Buffer{}
	config := m.config
	config.Logger = slog.New(slog.NewTextHandler(m.log, nil))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := agent.Run(ctx, config); err != nil {
			t.Errorf("%s: %v", config.Name, err)
		}
	})
	m.stop = func() { cancel(); running.Wait() }
	return m
}

func (m *testAgent) says(t testing.TB, text string) {
	t.Helper()
	testenv.Eventually(t, m.config.Name+" says "+text, func() error {
		if log := m.log.String(); !strings.Contains(log, text) {
			return fmt.Errorf("it said %q", log)
		}
		return nil
	})
}

const connected, missedRotation = `msg="the node is UP"`, "missed a rotation of the CA"

// trusted returns the CA in the agent's state file.
func (m *testAgent) trusted(t testing.TB) []byte {
	return readJSON[struct{ CA []byte }](t, filepath.Join(m.config.StateDir, "state.json")).CA
}

func readJSON[T any](t testing.TB, path string) (value T) {
	t.Helper()
	must(t, json.Unmarshal(is(os.ReadFile(path)).ok(t), &value))
	return value
}

type storedCA struct{ Certificate, Key string }

func (s storedCA) parse(t testing.TB) *identity.CA {
	return is(identity.ParseCA([]byte(s.Certificate), []byte(s.Key))).ok(t)
}

// memberSecrets is what a member's folder gives away.
type memberSecrets struct {
	Key    string
	CA     storedCA
	PeerCA storedCA `json:"peer_ca"`
}

func secretsOf(t testing.TB, dataDir string) memberSecrets {
	return readJSON[memberSecrets](t, filepath.Join(dataDir, "member.json"))
}

func copyFolder(t testing.TB, dir string) string {
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}
