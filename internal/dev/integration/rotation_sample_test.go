package integration

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var writeRotationSample = flag.String("write-rotation-sample", "", "have TestANewRotationSample write testdata/`NAME`, such as rotation-2")

// rotationMoments name the backup, the agent and the config that a sample has for each of two steps. No one moment has
// all of a rotation's fields.
var rotationMoments = []string{"use-peer-ca", "move-clients"}

// withoutRotationFields leaves out the stored fields that a sample of a rotation has.
func withoutRotationFields(t *testing.T, missing []string) []string {
	for _, path := range is(filepath.Glob("testdata/rotation-*/*.backup")).ok(t) {
		unused := unusedInStorage(t, is(os.ReadFile(path)).ok(t))
		missing = slices.DeleteFunc(missing, func(name string) bool { return !slices.Contains(unused, name) })
	}
	return missing
}

// The sample is of a cluster's third rotation, after one that finished and one that was aborted.
func TestANewRotationSample(t *testing.T) {
	if *writeRotationSample == "" {
		t.Skip("it only writes a sample")
	}
	s, config := sample(t.TempDir()), sampleConfig(t)
	config.HeartbeatInterval = 500 * time.Millisecond
	server, adminConfig := found(t, config)
	admin, file := dialFile(t, adminConfig)
	web := newTestAgent(t, "web", ticket(t, admin))
	web.config.HostRoot = testenv.HostRoot(t, "serial-web")
	web.start(t).says(t, connected)
	keep := func(moment string) {
		web.stop()
		s.write(t, takeBackup(t, admin), moment+".backup")
		s.write(t, is(os.ReadFile(file)).ok(t), moment, "configs", "admin.yaml")
		must(t, os.CopyFS(s.path(moment, "agents", "web"), os.DirFS(web.config.StateDir)))
	}
	rotate(t, admin)
	startRotation(t, admin)
	current := awaitStep(t, admin, moveClients).Ca
	is(admin.Management().AbortCARotation(limit(t), &v1.AbortCARotationRequest{})).ok(t)
	becomes(t, "the agent moves back", current, func() []byte { return web.trusted(t) })

	played := newPlayedMember(t, admin, is(client.LoadConfig(file)).ok(t))
	startRotation(t, admin)
	for step := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; step < v1.RotationStep_ROTATION_STEP_USE_PEER_CA; step++ {
		played.takeStep(t, admin)
		awaitStep(t, admin, step+1, "played")
	}
	keep(rotationMoments[0])
	web.start(t)
	removeMember(t, admin, "played").ok(t)
	awaitStep(t, admin, moveClients)
	keep(rotationMoments[1])
	must(t, server.Stop())
	s.writeFolder(t, config.DataDir)
	must(t, os.CopyFS(filepath.Join("testdata", *writeRotationSample), os.DirFS(s.path()))) // which overwrites nothing
}

func TestEverySampleOfARotationGoesOn(t *testing.T) {
	t.Parallel()
	goOn := func(t *testing.T, config curator.Config, clients sample) {
		must(t, start(t, config).WaitReady(limit(t)))
		adminConfig := is(client.LoadConfig(clients.path("configs", "admin.yaml"))).ok(t)
		adminConfig.Endpoints = []string{config.Listen}
		admin, _ := dialFile(t, adminConfig)
		keepRunning(t, clients.agentConfig(t, "web", config.Listen))
		awaitHealthy(t, admin, "web")
		equal(t, 1, int(awaitStep(t, admin, moveClients).MovedNodes))
		finishRotation(t, admin, false).ok(t)
		becomes(t, "both former CAs are kept", 2, func() int {
			return len(is(admin.Curator().GetCACertificate(limit(t), &v1.GetCACertificateRequest{})).ok(t).FormerCertificatesPem)
		})
	}
	for _, dir := range is(filepath.Glob("testdata/rotation-*")).ok(t) {
		s := sample(dir)
		for _, moment := range rotationMoments {
			t.Run(filepath.Base(dir)+"/"+moment, func(t *testing.T) {
				t.Parallel()
				config := sampleConfig(t)
				is(curator.Restore(limit(t), config, bytes.NewReader(s.read(t, moment+".backup")))).ok(t)
				goOn(t, config, sample(s.path(moment)))
			})
		}
		t.Run(filepath.Base(dir)+"/folder", func(t *testing.T) {
			t.Parallel()
			goOn(t, s.unpackFolder(t), sample(s.path(rotationMoments[1])))
		})
	}
}
