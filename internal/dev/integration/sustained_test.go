package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	sustainedWrites  = flag.Int("sustained-writes", 30_000, "how many writes of 16 KiB the test of sustained writes makes")
	sustainedWriters = flag.Int("sustained-writers", 64, "how many writers make them")
	sustainedMembers = flag.Int("sustained-members", 1, "how many members take them")
)

func folderBytes(dir string) (total int64) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil { // it may have been purged
			total += info.Size()
		}
	}
	return total
}

func TestSustainedWritesKeepMemoryAndTheLogBounded(t *testing.T) {
	const nodes, bound = 2000, 500 << 20
	dir, flags := memberFlags(t, "m")
	servers, dirs := []*process{spawn(t, flags...)}, []string{dir}
	admin := adminOf(t, servers[0], dir)
	for i := 1; i < *sustainedMembers; i++ {
		dir, flags := memberFlags(t, fmt.Sprint("m", i))
		servers, dirs = append(servers, spawn(t, append(flags, "--ticket", ticket(t, admin, memberRole))...)), append(dirs, dir)
		servers[i].says(t, "serving")
	}
	long := func(format string, args ...any) string {
		return (fmt.Sprintf(format, args...) + strings.Repeat("x", 63))[:63]
	}
	expect(t, admin, "n", nodes, func(n int) (labels []*v1.Label) {
		for i := range 127 {
			labels = append(labels, &v1.Label{Key: long("k%d", i), Value: long("v%d-%d", n, i)})
		}
		return labels
	})

	var writers sync.WaitGroup
	var written atomic.Int64
	started := time.Now()
	for range *sustainedWriters {
		writers.Go(func() {
			for i := written.Add(1); i <= int64(*sustainedWrites); i = written.Add(1) {
				_, err := admin.Management().SetNodeLabels(t.Context(), &v1.SetNodeLabelsRequest{Id: fmt.Sprint("n-", rand.N(nodes)), Upsert: pairs("i", fmt.Sprint(i))})
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { writers.Wait(); close(done) }()
	var log, database int64
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(50 * time.Millisecond):
		}
		for _, dir := range dirs {
			etcd := filepath.Join(dir, "etcd")
			log, database = max(log, folderBytes(consensustest.LogPath(etcd))), max(database, is(os.Stat(consensustest.DatabasePath(etcd))).ok(t).Size())
		}
	}
	var memory uint64
	for _, server := range servers {
		memory = max(memory, is(is(procfs.NewProc(server.cmd.Process.Pid)).ok(t).NewStatus()).ok(t).VmHWM)
	}
	t.Logf("%d writes in %.1f s; peaks: memory %d MiB, log %d MiB, database %d MiB",
		*sustainedWrites, time.Since(started).Seconds(), memory>>20, log>>20, database>>20)
	if memory > bound || log > bound {
		t.Errorf("memory and the log must each stay below %d MiB", bound>>20)
	}
}
