package integration

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// withOpenFiles starts a member that may have only so many.
func withOpenFiles(t *testing.T, files int, flags ...string) *process {
	t.Helper()
	script := fmt.Sprintf(`ulimit -n %d && exec "$@"`, files)
	return launch(t, exec.Command(testenv.Require(t, "sh"), append([]string{"-c", script, "sh", testenv.Binary(t, "curatord")}, flags...)...))
}

func TestSilentConnectionsNeitherCrashAMemberNorShutAnyoneOut(t *testing.T) {
	t.Parallel()
	dir, flags := memberFlags(t, "m")
	metrics := testenv.FreeAddr(t)
	server := withOpenFiles(t, 1024, append(flags, "--metrics-listen", metrics)...)
	admin := adminOf(t, server, dir)
	runAgent(t, admin, "before")
	for _, address := range []string{flags[5], flags[7], metrics} {
		for range 1100 {
			silent := is(net.Dial("tcp", address)).ok(t)
			t.Cleanup(func() { _ = silent.Close() })
		}
	}
	server.says(t, "raise LimitNOFILE")

	// Commits and a join need files, and each of these needs a connection.
	runAgent(t, adminOf(t, server, dir), "after")
	equal(t, "200 ok", readyz(t, metrics))
	join(t, admin, newConfig(t, "other"))
	allHealthy(t, admin, "m", "other")
	awaitHealthy(t, admin, "before")
	equal(t, 0, server.end(syscall.SIGTERM))
}

func TestNodesLeaveConnectionsForOperators(t *testing.T) {
	t.Parallel()
	dir, flags := memberFlags(t, "m")
	server := withOpenFiles(t, 200, flags...) // for 100 connections, of which nodes get 36
	admin := adminOf(t, server, dir)
	config, key := is(client.LoadConfig(filepath.Join(dir, "admin.yaml"))).ok(t), identity.NewKey()
	is(dial(t, withKey(config, key)).Curator().Register(limit(t), &v1.RegisterRequest{Ticket: ticket(t, admin), Name: "n"})).ok(t)

	connected := 0
	for refused := false; !refused; {
		ctx, giveUp := context.WithTimeout(limit(t), time.Minute)
		_, err := dial(t, withKey(config, key), client.OnUnreachable(func(error) { giveUp() })).WhoAmI(ctx)
		giveUp()
		if refused = err != nil; !refused {
			connected++
		}
		if connected > 36 {
			t.Fatal("nodes have taken the operators' connections")
		}
	}
	server.says(t, "raise LimitNOFILE")
	label(t, adminOf(t, server, dir), "n", "still", "here")
}
