package consensus_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

const (
	forgotten  = "the end of the log was lost or the folder was reverted"
	ledgerFile = "acknowledged.json"
)

func wantDamage(t *testing.T, err error, cause string) {
	t.Helper()
	if _, ok := errors.AsType[*embedded.DamageError](err); !ok {
		t.Fatalf("got %v, want damage", err)
	}
	wantError(t, err, cause)
}

func wantRefusal(t *testing.T, m *member, cause string) {
	t.Helper()
	for range 2 { // the first must not have cleared the way
		e, err := embedded.Start(m.cfg)
		if err == nil {
			check(t, e.Close())
		}
		wantDamage(t, err, cause)
	}
}

func putMany(t *testing.T, m *member, count int, value string) {
	t.Helper()
	for i := range count {
		put(t, m.Etcd, fmt.Sprint("k", i), value)
	}
}

func stop(t *testing.T, members ...*member) {
	t.Helper()
	for _, m := range members {
		m.Crash()
	}
}

func TestALoneMemberWithDamagedFiles(t *testing.T) {
	t.Parallel()
	remove := func(path string) func(testing.TB, string) {
		return func(t testing.TB, dir string) { check(t, os.RemoveAll(filepath.Join(dir, path))) }
	}
	overwrite := func(path, content string) func(testing.TB, string) {
		return func(t testing.TB, dir string) {
			check(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o600))
		}
	}
	const database, firstLog = "member/snap/db", "member/wal/0000000000000000-0000000000000000.wal"
	garbage := strings.Repeat("garbage", 9999)
	for _, tt := range []struct {
		name        string
		damage      func(testing.TB, string)
		cause       string
		salvageable bool
	}{
		{"short log", consensustest.ShortenLog, forgotten, true},
		{"short log and no ledger", func(t testing.TB, dir string) {
			consensustest.ShortenLog(t, dir)
			overwrite(ledgerFile, garbage)(t, dir)
		}, forgotten, true},
		{"garbled record", consensustest.GarbleLog, "etcd's log", true},
		{"garbled log", overwrite(firstLog, garbage), "log (wal) is damaged", true},
		{"empty log", overwrite(firstLog, ""), "log (wal) is damaged", true},
		{"no log file", remove(firstLog), "log (wal) is missing", true},
		{"no log", remove("member/wal"), "log (wal) is missing", true},
		{"no database", remove(database), "database (db) is missing", false},
		{"empty database", overwrite(database, ""), "it is empty", false},
		{"short database", consensustest.TruncateDatabase, "cut short", false},
		{"garbled database", overwrite(database, garbage), "database (db) is damaged", false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1)
			m := c.members[0]
			putMany(t, m, 20, "v")
			stop(t, m)
			tt.damage(t, m.cfg.Dir)
			wantRefusal(t, m, tt.cause)
			m.cfg.ForceNew = true
			if !tt.salvageable {
				wantRefusal(t, m, tt.cause)
				return
			}
			c.start(m)
			wantValue(t, m.Etcd, "k19", "v")
		})
	}
}

func TestSalvageKeepsWhatOnlyTheLogHas(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m := c.members[0]
	stop(t, m)
	revert := consensustest.Keep(t, consensustest.DatabasePath(m.cfg.Dir))
	c.start(m)
	putMany(t, m, 60, "v")
	stop(t, m)
	revert()
	consensustest.ShortenLog(t, m.cfg.Dir)
	wantRefusal(t, m, forgotten) // only the ledger can tell
	m.cfg.ForceNew = true
	c.start(m)
	wantValue(t, m.Etcd, "k20", "v")
}

func TestALogFileIsLost(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m := c.members[0]
	for range 34 {
		put(t, m.Etcd, "k", strings.Repeat(bulk, 15))
	}
	putMany(t, m, 3, "v")
	stop(t, m)
	files, err := filepath.Glob(filepath.Join(consensustest.LogPath(m.cfg.Dir), "*.wal"))
	if err != nil || len(files) != 2 {
		t.Fatalf("the log has the files %v, %v", files, err)
	}
	for i, cause := range []string{"its beginning is lost", forgotten} {
		check(t, os.Rename(files[i], files[i]+".gone"))
		wantRefusal(t, m, cause)
		check(t, os.Rename(files[i]+".gone", files[i]))
	}
	c.start(m)
	wantValue(t, m.Etcd, "k2", "v")
}

func TestADatabaseFromBeforeTheLastSnapshot(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	leader := c.leader()
	m := c.except(leader)[0]
	database := consensustest.DatabasePath(m.cfg.Dir)
	stop(t, m)
	revert := consensustest.Keep(t, database)
	putMany(t, leader, 450, "v")
	c.start(m)
	wantValue(t, m.Etcd, "k449", "v")
	stop(t, m)

	snapshots, err := filepath.Glob(filepath.Join(filepath.Dir(database), "*.snap"))
	if err != nil || len(snapshots) == 0 {
		t.Fatalf("the member got no snapshot: %v", err)
	}
	_, name, _ := strings.Cut(filepath.Base(snapshots[len(snapshots)-1]), "-")
	received := filepath.Join(filepath.Dir(database), name+".db")
	check(t, os.Rename(database, received+".gone"))
	revert()
	wantRefusal(t, m, "database ends at entry")

	// This is what a crash leaves between receiving a snapshot and putting it in place. etcd needs no other snapshot file.
	check(t, os.Rename(received+".gone", received))
	for _, file := range snapshots {
		check(t, os.WriteFile(file, []byte("garbage"), 0o600))
	}
	c.start(m)
	wantValue(t, m.Etcd, "k449", "v")
}

// splitWrite leaves all three members stopped, and a write that the returned leader and holder have but stale lacks.
func splitWrite(t *testing.T, c *cluster, before func(holder *member)) (leader, holder, stale *member) {
	t.Helper()
	before(c.members[1])
	holder = c.members[1]
	check(t, holder.StepDown(patient(t)))
	leader = c.leader()
	stale = c.except(leader, holder)[0]
	stop(t, stale)
	putMany(t, leader, 60, "acknowledged")
	wantValue(t, holder.Etcd, "k59", "acknowledged")
	stop(t, leader, holder)
	return leader, holder, stale
}

// Without the ledger, the reverted member and the stale one would elect a leader that lacks an acknowledged write.
func TestARevertedMemberHelpsNoStaleOneToLead(t *testing.T) {
	t.Parallel()
	for _, revertedFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("it starts first: ", revertedFirst), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3)
			var revert func()
			leader, reverted, stale := splitWrite(t, c, func(m *member) {
				stop(t, m)
				revert = consensustest.Keep(t, m.cfg.Dir)
				before := m.Backend.(*embedded.Member)
				c.start(m)
				put(t, m.Etcd, "k", "v")
				for _, witness := range c.except(m) {
					awaitMark(t, witness, m, before.CommittedIndex())
				}
			})
			revert()
			if revertedFirst {
				c.start(reverted) // nobody is there to object
				c.start(stale)
				await(t, "the reverted member to stop", reverted.Done())
				wantDamage(t, reverted.Err(), forgotten)
				check(t, reverted.Close())
			} else {
				c.start(stale)
				wantRefusal(t, reverted, forgotten)
			}
			wantIs(t, stale.WaitVoter(within(t, 300*time.Millisecond)), context.DeadlineExceeded)

			stop(t, stale)
			wantRefusal(t, reverted, forgotten) // it remembers
			c.start(stale)
			c.start(leader)
			wantValue(t, stale.Etcd, "k59", "acknowledged")
		})
	}
}

// awaitMark waits until a witness has it on disk that m has acknowledged more than an index.
func awaitMark(t *testing.T, witness, m *member, index uint64) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(m.cfg.Dir, "member-id"))
	check(t, err)
	id, err := strconv.ParseUint(string(text), 16, 64)
	check(t, err)
	testenv.Eventually(t, "a mark to spread", func() error {
		var marks map[uint64]uint64
		text, err := os.ReadFile(filepath.Join(witness.cfg.Dir, ledgerFile))
		return errors.Join(err, json.Unmarshal(text, &marks), expect(marks[id] > index, "they are %v", marks))
	})
}

// A crash can leave a follower like this, so it is no reason to refuse a start.
func TestAFollowerWhoseDatabaseIsAheadVotesByItsDatabase(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	_, holder, stale := splitWrite(t, c, func(*member) {})
	for _, m := range c.members {
		check(t, os.RemoveAll(filepath.Join(m.cfg.Dir, ledgerFile)))
	}
	consensustest.ShortenLog(t, holder.cfg.Dir)
	c.start(stale)
	c.start(holder)
	wantValue(t, stale.Etcd, "k59", "acknowledged")
	put(t, stale.Etcd, "k", "later")
	stop(t, holder)
	c.start(holder)
	wantValue(t, holder.Etcd, "k", "later")
}

func TestAFounderRevertedToWhenItWasAloneStops(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	founder := c.members[0]
	stop(t, founder)
	revert := consensustest.Keep(t, founder.cfg.Dir)
	c.start(founder)
	other := c.prepare()
	c.join(other)
	putMany(t, founder, 20, "v")
	stop(t, founder)
	revert()
	c.start(founder) // it knows of nobody to ask
	await(t, "the founder to stop", founder.Done())
	check(t, founder.Close())
	wantRefusal(t, founder, "If other members have a quorum")
}
