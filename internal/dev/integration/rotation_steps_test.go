package integration

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/backup"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// playedMember is a member on record that never runs, so a rotation stays at each step until the test takes it.
type playedMember struct {
	config client.Config
	key    *identity.Key
}

// newPlayedMember raises the feature level first, since it would not answer for that.
func newPlayedMember(t *testing.T, admin *client.Client, config client.Config) *playedMember {
	is(admin.Management().FinalizeUpgrade(limit(t), &v1.FinalizeUpgradeRequest{})).ok(t)
	m := &playedMember{config: config, key: identity.NewKey()}
	self := dial(t, withKey(config, m.key)).Curator()
	is(self.Register(limit(t), &v1.RegisterRequest{Name: "played", Ticket: ticket(t, admin, memberRole), Member: idleMember(t)})).ok(t)
	is(self.Commit(limit(t), &v1.CommitRequest{})).ok(t)
	return m
}

func (m *playedMember) takeStep(t *testing.T, admin *client.Client) {
	r := is(backup.Read(bytes.NewReader(takeBackup(t, admin)))).ok(t).Cluster.Rotation
	self, report := dial(t, withKey(m.config, m.key), client.WithEndpoints(admin.Endpoints()...)), &peerv1.ReportRotationStepRequest{RotationId: r.Id, Step: r.Step}
	if r.Step == storagev1.RotationStep_ROTATION_STEP_MEMBER_KEYS {
		m.key = identity.NewKey()
		report.PublicKey = m.key.Public()
	}
	is(peerv1.NewPeerServiceClient(self).ReportRotationStep(limit(t), report)).ok(t)
}

func TestEachStepOfARotationSurvivesAKillAndARestore(t *testing.T) {
	t.Parallel()
	dir, own := memberFlags(t, "a")
	flags, processes := map[string][]string{"a": own}, map[string]*process{"a": spawn(t, append(own, "--heartbeat-interval", "200ms")...)}
	first := adminOf(t, processes["a"], dir)
	for _, name := range []string{"b", "c"} {
		_, flags[name] = memberFlags(t, name)
		flags[name] = append(flags[name], "--ticket", ticket(t, first, memberRole)) // which stays, as in a unit's file
		processes[name] = spawn(t, flags[name]...)
		processes[name].says(t, "serving")
	}
	config := is(client.LoadConfig(dir + "/admin.yaml")).ok(t)
	admin, file := dialFile(t, config)
	web := newTestAgent(t, "web", ticket(t, admin)).start(t)
	web.says(t, connected)
	played := newPlayedMember(t, admin, config)

	// The leader is killed, and stays away while the rotation goes on.
	killLeader := func() (restart func()) {
		name := is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).Leader
		processes[name].end(syscall.SIGKILL)
		settle(t, admin, "web", "without", name)
		return func() {
			processes[name] = spawn(t, flags[name]...)
			processes[name].says(t, "serving")
		}
	}
	restoreAndFinish := func(step v1.RotationStep) {
		saved, adminConfig := takeBackup(t, admin), is(client.LoadConfig(file)).ok(t)
		t.Run(fmt.Sprint("restore at ", step), func(t *testing.T) {
			t.Parallel()
			restored := newConfig(t, "restored")
			is(curator.Restore(limit(t), restored, bytes.NewReader(saved))).ok(t)
			start(t, restored)
			adminConfig.Endpoints = []string{restored.Listen}
			admin, _ := dialFile(t, adminConfig)
			join(t, admin, newConfig(t, "second"))
			// A move from before the restore is no longer on record, since the agent may have moved elsewhere since.
			awaitStep(t, admin, moveClients, "web")
			finishRotation(t, admin, true).ok(t)
			allHealthy(t, admin, "restored", "second")
		})
	}

	restart := killLeader()
	startRotation(t, admin)
	for step := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; step <= moveClients; step++ {
		becomes(t, "the next step", step, func() v1.RotationStep { return rotationOf(t, admin).Step })
		restart()
		awaitStep(t, admin, step, "played")
		restoreAndFinish(step)
		restart = killLeader()
		played.takeStep(t, admin)
	}
	next := awaitStep(t, admin, moveClients).NextCa
	finishRotation(t, admin, false).ok(t)
	restart()
	for name, p := range processes {
		p.end(syscall.SIGKILL)
		processes[name] = spawn(t, flags[name]...)
	}
	allHealthy(t, admin, "a", "b", "c")
	equal(t, next, rotationOf(t, admin).Ca)
	web.start(t).says(t, connected)

	var steps []v1.RotationStep
	for _, part := range is(collect(admin.Management().ListEvents(limit(t), &v1.ListEventsRequest{Kinds: []string{"ca"}}))).ok(t) {
		for _, e := range part.Events {
			steps = append(steps, e.CaRotation.Step)
			equal(t, e.CaRotation.Step >= moveClients, bytes.Equal(e.CaRotation.NextCa, next))
		}
	}
	equal(t, []v1.RotationStep{1, 2, 3, 4, moveClients, v1.RotationStep_ROTATION_STEP_FINISHED}, steps)
}

func TestAMemberJoinsAtEachStepOfARotation(t *testing.T) {
	t.Parallel()
	founder := newConfig(t, "founder")
	_, config := found(t, founder)
	admin, _ := dialFile(t, config)
	played := newPlayedMember(t, admin, config)
	startRotation(t, admin)
	for step := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; step <= moveClients; step++ {
		awaitStep(t, admin, step, "played")
		if step == v1.RotationStep_ROTATION_STEP_USE_PEER_CA {
			// The members are left with two peer CAs, which the next rotation must clear away.
			is(admin.Management().AbortCARotation(limit(t), &v1.AbortCARotationRequest{})).ok(t)
			startRotation(t, admin)
			for earlier := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; earlier < step; earlier++ {
				played.takeStep(t, admin)
				awaitStep(t, admin, earlier+1, "played")
			}
		}
		join(t, admin, newConfig(t, fmt.Sprint("m", int(step))))
		played.takeStep(t, admin)
	}
	awaitStep(t, admin, moveClients)
	finishRotation(t, admin, false).ok(t)
	allHealthy(t, admin, "founder", "m1", "m2", "m3", "m4", "m5")
	equal(t, 0, len(is(backup.Read(bytes.NewReader(takeBackup(t, admin)))).ok(t).Cluster.OtherPeerCas))
}

func TestRotationWithAnExternalEtcd(t *testing.T) {
	t.Parallel()
	a, b := quickConfig(t, "a"), newConfig(t, "b")
	a.Etcd = externalEtcd(consensustest.ExternalServer(t), "/rotated/")
	b.Etcd = a.Etcd
	founder, config := found(t, a)
	admin, _ := dialFile(t, config)
	second := join(t, admin, b)
	web := newTestAgent(t, "web", ticket(t, admin)).start(t)
	web.says(t, connected)
	stale := newConfig(t, "b")
	stale.DataDir, stale.Etcd = copyFolder(t, b.DataDir), a.Etcd
	rotate(t, admin)

	must(t, founder.Stop())
	settle(t, admin, "web", "after", "rotation")
	web.start(t).says(t, connected)
	must(t, second.Stop())
	stale.Listen = ""
	complains(t, start(t, stale).Wait(), "a copy from before a rotation")
}

func TestRescueCommandsWorkDuringAndAfterARotation(t *testing.T) {
	t.Parallel()
	ctx, a, b := limit(t), quickConfig(t, "a"), newConfig(t, "b")
	server, config := found(t, a)
	admin, _ := dialFile(t, config)
	second := join(t, admin, b)
	web := newTestAgent(t, "web", ticket(t, admin)).start(t)
	web.says(t, connected)
	startRotation(t, admin)
	awaitStep(t, admin, moveClients)

	must(t, server.Stop())
	must(t, second.Stop())
	is(curator.Recover(ctx, a)).ok(t)
	must(t, start(t, a).WaitReady(ctx))
	during, _ := dialFile(t, is(curator.IssueAdmin(ctx, a.DataDir, "during")).ok(t))
	is(during.WhoAmI(ctx)).ok(t)
	awaitStep(t, admin, moveClients)
	finishRotation(t, during, false).ok(t)

	testenv.Eventually(t, "a new admin verifies the member in the usual way", func() error {
		after := is(curator.IssueAdmin(ctx, a.DataDir, "after")).ok(t)
		_, err := v1.NewCuratorServiceClient(plain(t, after, a.Listen)).WhoAmI(ctx, &v1.WhoAmIRequest{})
		return err
	})
}
