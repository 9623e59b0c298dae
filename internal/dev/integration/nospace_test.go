package integration

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// Members that are all at their quota serve nothing, but they have a quorum, and go on once it is raised.
func TestAFullQuotaIsNotTakenForALostQuorum(t *testing.T) {
	t.Parallel()
	configs := []curator.Config{newConfig(t, "a"), newConfig(t, "b"), newConfig(t, "c")}
	a, adminConfig := found(t, configs[0])
	admin := dial(t, adminConfig)
	servers := []*curator.Server{a, join(t, admin, configs[1]), join(t, admin, configs[2])}
	allHealthy(t, admin, "a", "b", "c")
	for _, server := range servers {
		must(t, server.Stop())
	}

	log := is(os.Create(filepath.Join(t.TempDir(), "log"))).ok(t)
	t.Cleanup(func() { _ = log.Close() })
	for i := range configs {
		cfg := configs[i]
		cfg.QuotaBytes, cfg.MetricsListen, cfg.Logger = 1, testenv.FreeAddr(t), slog.New(slog.NewTextHandler(log, nil))
		configs[i].MetricsListen, servers[i] = cfg.MetricsListen, start(t, cfg)
	}
	hintIsDue := time.After(11 * time.Second)
	for _, cfg := range configs {
		comesToSay(t, "/readyz", "at its quota", func() string { return readyz(t, cfg.MetricsListen) })
	}
	<-hintIsDue
	if text := string(is(os.ReadFile(log.Name())).ok(t)); strings.Contains(text, "curatord recover") {
		t.Errorf("the log suggests a recovery:\n%s", text)
	}

	must(t, servers[2].Stop())
	complains(t, is(curator.Recover(limit(t), configs[2])).err, "at its quota")
}
