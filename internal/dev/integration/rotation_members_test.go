package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/atomicfile"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestALeaderThatCannotSaveHoldsUpARotationAndNoWrite(t *testing.T) {
	t.Parallel()
	configs := map[string]curator.Config{"a": newConfig(t, "a"), "b": newConfig(t, "b"), "c": newConfig(t, "c")}
	_, config := found(t, configs["a"])
	admin, _ := dialFile(t, config)
	join(t, admin, configs["b"])
	join(t, admin, configs["c"])
	played := newPlayedMember(t, admin, config)

	for step := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; step <= moveClients; step++ {
		leader := is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).Leader
		// A folder with something in it, where the temporary file should go, fails the writes even for root.
		obstacle := atomicfile.TempPath(filepath.Join(configs[leader].DataDir, "member.json"))
		must(t, os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
		if step == v1.RotationStep_ROTATION_STEP_MEMBER_KEYS {
			startRotation(t, admin)
		} else {
			played.takeStep(t, admin)
		}
		becomes(t, "only the leader and the played member are behind", fmt.Sprint(step, []string{leader, "played"}), func() string {
			r, behind := rotationOf(t, admin), []string{}
			for _, m := range r.Members {
				if m.Step != r.Step {
					behind = append(behind, m.Name)
				}
			}
			return fmt.Sprint(r.Step, behind)
		})
		for name, member := range configs {
			settle(t, dial(t, config, client.WithEndpoints(member.Listen)), name, "step", fmt.Sprint(int(step)))
		}
		must(t, os.Rename(obstacle, filepath.Join(t.TempDir(), "gone"))) // in one step, since the member keeps trying
		awaitStep(t, admin, step, "played")
	}
	played.takeStep(t, admin)
	finishRotation(t, admin, false).ok(t)
}

func TestAMemberThatCannotSaveAFinishNamesOnlyTheNewCA(t *testing.T) {
	t.Parallel()
	member := newConfig(t, "a")
	_, config := found(t, member)
	admin, _ := dialFile(t, config)
	startRotation(t, admin)
	awaitStep(t, admin, moveClients)
	next := is(admin.WhoAmI(limit(t))).ok(t).Trust.NextCa
	must(t, os.MkdirAll(filepath.Join(atomicfile.TempPath(filepath.Join(member.DataDir, "member.json")), "full"), 0o700))
	finishRotation(t, admin, false).ok(t)
	trust := is(admin.WhoAmI(limit(t))).ok(t).Trust
	equal(t, []string{next, ""}, []string{trust.Ca, trust.NextCa})
	cas := is(admin.Curator().GetCACertificate(limit(t), &v1.GetCACertificateRequest{})).ok(t)
	equal(t, []string{next, "", config.CA}, append([]string{cas.CertificatePem, cas.NextCertificatePem}, cas.FormerCertificatesPem...))
}

func TestAStartRemovesWhatAKilledRecoveryLeft(t *testing.T) {
	t.Parallel()
	member := newConfig(t, "a")
	server, _ := found(t, member)
	must(t, server.Stop())
	left := []string{"recovering.backup", ".recovering.backup.tmp", "etcd.copy"}
	for _, name := range left {
		must(t, os.WriteFile(filepath.Join(member.DataDir, name), []byte("the CA's key"), 0o600))
	}
	must(t, start(t, member).WaitReady(limit(t)))
	equal(t, false, slices.ContainsFunc(is(os.ReadDir(member.DataDir)).ok(t), func(e os.DirEntry) bool { return slices.Contains(left, e.Name()) }))
}

func TestAMemberThatWasKilledBeforeItTookUpItsNewKeyGoesOn(t *testing.T) {
	t.Parallel()
	b := newConfig(t, "b")
	_, config := found(t, newConfig(t, "a"))
	admin, _ := dialFile(t, config)
	server, path := join(t, admin, b), filepath.Join(b.DataDir, "member.json")
	played, before := newPlayedMember(t, admin, config), readJSON[map[string]json.RawMessage](t, path)
	oldKey := secretsOf(t, b.DataDir).Key
	startRotation(t, admin)
	becomes(t, "b has a new key", true, func() bool { return secretsOf(t, b.DataDir).Key != oldKey })
	must(t, server.Stop())

	// The key is on record, and the write that would have made it the member's own has got as far as the temporary file.
	before["next_key"] = readJSON[map[string]json.RawMessage](t, path)["key"]
	must(t, os.Rename(path, atomicfile.TempPath(path)))
	must(t, os.WriteFile(path, is(json.Marshal(before)).ok(t), 0o600))
	must(t, start(t, b).WaitReady(limit(t)))
	for step := v1.RotationStep_ROTATION_STEP_MEMBER_KEYS; step <= moveClients; step++ {
		awaitStep(t, admin, step, "played")
		played.takeStep(t, admin)
	}
	// That file had the old CA's key.
	equal(t, false, slices.ContainsFunc(is(os.ReadDir(b.DataDir)).ok(t), func(e os.DirEntry) bool { return e.Name()[0] == '.' }))
	finishRotation(t, admin, false).ok(t)
}

func TestAMemberThatARotationLeftBehindIsNotRecovered(t *testing.T) {
	t.Parallel()
	a, c := newConfig(t, "a"), newConfig(t, "c")
	first, config := found(t, a)
	admin, file := dialFile(t, config)
	second := join(t, admin, newConfig(t, "b"))
	down := join(t, admin, c)
	is(admin.Management().FinalizeUpgrade(limit(t), &v1.FinalizeUpgradeRequest{})).ok(t)
	must(t, down.Stop())
	removeMember(t, admin, "c").ok(t)
	rotate(t, admin)
	becomes(t, "the old CA is gone", "", func() string {
		rotationOf(t, admin)
		return is(client.LoadConfig(file)).ok(t).NextCA
	})
	complains(t, is(curator.Recover(limit(t), c)).err, "has rotated its CA without this member")

	// A member that starts without a quorum has only its folder to tell that from.
	becomes(t, "the finish is saved", true, func() bool {
		return strings.Contains(string(is(os.ReadFile(filepath.Join(a.DataDir, "member.json"))).ok(t)), "former_cas")
	})
	must(t, second.Stop())
	must(t, first.Stop())
	start(t, a)
	complains(t, is(curator.Recover(limit(t), c)).err, "has rotated its CA without this member")
}
