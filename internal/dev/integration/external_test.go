package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestCommandsWorkForAnEtcdUserLimitedToThePrefix(t *testing.T) {
	t.Parallel()
	for _, release := range []consensustest.Release{consensustest.Etcd34, consensustest.Etcd36} {
		t.Run(release.Version, func(t *testing.T) {
			t.Parallel()
			etcd := release.Start(t).LimitedUser(t)
			dir, flags := memberFlags(t, "m")
			flags = append(flags, "--etcd-endpoints", etcd.Endpoints[0], "--etcd-cacert", etcd.CACert, "--etcd-cert", etcd.Cert, "--etcd-key", etcd.Key)
			admin := adminOf(t, spawn(t, flags...), dir)
			ctl := func(args string) string {
				return run(t, "", testenv.Binary(t, "curatorctl"), append(strings.Fields(args), "--config", filepath.Join(dir, "admin.yaml"))...)
			}
			for _, command := range []string{"cluster status", "cluster config", "cluster upgrade", "cluster backup " + filepath.Join(t.TempDir(), "backup")} {
				ctl(command)
			}
			// This is also the call that startup, the dashboard and curator-kube begin with.
			info := is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t)
			equal(t, true, info.ExternalEtcd && info.Members[0].Healthy)
			label(t, admin, "m", "written", "yes")
		})
	}
}
