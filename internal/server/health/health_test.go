package health

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	id       = "n_1"
	interval = 5 * time.Second
	timeout  = 15 * time.Second
)

// leader is a tracker of one node, on a clock that the test moves.
type leader struct {
	*Tracker
	t       *testing.T
	entry   *store.Entry
	timeout time.Duration
}

func asLeader(t *testing.T, test func(*leader)) {
	synctest.Test(t, func(t *testing.T) {
		l := &leader{Tracker: NewDetached(), t: t, timeout: timeout}
		l.Reset(0)
		l.change(func(n *node.Node) { n.Id, n.State, n.Key = id, node.Up, []byte{1} })
		test(l)
	})
}

func (l *leader) failOver() { l.Reset(0) }

func (l *leader) change(f func(*node.Node)) {
	old, n := l.entry, &node.Node{}
	if old != nil {
		n = old.Clone()
	}
	f(n)
	l.entry = &store.Entry{Node: n}
	cluster := &storagev1.Cluster{Config: &storagev1.Cluster_Config{HeartbeatTimeout: int64(l.timeout)}}
	l.Update(store.Update{Cluster: &store.Cluster{Cluster: cluster}, Nodes: []store.NodeChange{{Old: old, New: l.entry}}})
}

func (l *leader) pass(d time.Duration) {
	for range d / SweepInterval {
		time.Sleep(SweepInterval)
		if cloned, wrong := l.Sweep()[id]; wrong {
			l.change(func(n *node.Node) { n.FlagClone(cloned, time.Now()) })
		}
	}
}

func (l *leader) expect(want curatorv1.Health) {
	l.t.Helper()
	if got, _ := l.Of(id); got != want {
		l.t.Fatalf("got %v, want %v", got, want)
	}
}

func (l *leader) expectClone(want bool) {
	l.t.Helper()
	if l.entry.Cloned != want {
		l.t.Fatalf("the clone flag is %v", l.entry.Cloned)
	}
}

func (l *leader) beats(runs ...uint64) {
	for _, run := range runs {
		l.Beat(id, run, 0)
		l.pass(interval / 2)
	}
}

func TestSilenceCountsOnlyWhileThisLeaderListens(t *testing.T) {
	for name, interrupt := range map[string]func(*leader){
		"a new term":       (*leader).failOver,
		"a frozen process": func(l *leader) { time.Sleep(time.Minute); l.expect(Unknown); l.Sweep() },
		"a replacement":    func(l *leader) { l.change(func(n *node.Node) { n.Key = nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			asLeader(t, func(l *leader) {
				l.expect(Unknown)
				l.Beat(id, 1, 0)
				l.pass(timeout - time.Second)
				l.expect(Healthy)
				interrupt(l)
				l.pass(timeout - time.Second)
				l.expect(Unknown)
				l.pass(time.Second)
				l.expect(TimedOut)
			})
		})
	}
}

func TestANodeIsNotTimedOutWhileTheFleetIsStillComingBack(t *testing.T) {
	for comeback, want := range map[time.Duration]time.Duration{interval: timeout, 20 * time.Second: 22 * time.Second, time.Hour: 2 * timeout} {
		asLeader(t, func(l *leader) {
			for i := range 100 {
				l.nodes[fmt.Sprint(i)] = &nodeState{}
			}
			for i := range int(want / time.Second) {
				l.expect(Unknown)
				if time.Duration(i)*time.Second < comeback {
					l.Beat(fmt.Sprint(i), 1, 0)
				}
				l.pass(time.Second)
			}
			l.expect(TimedOut)
		})
	}
}

func TestARelayedHeartbeatCountsFromWhenItArrived(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.pass(time.Minute)
		l.Beat(id, 1, timeout-time.Second)
		l.expect(Healthy)
		l.pass(time.Second)
		l.expect(TimedOut)
	})
}

func TestAShorterTimeoutWaitsForAgentsToLearnOfIt(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.pass(time.Minute)
		l.Beat(id, 1, 0)
		l.timeout = time.Second
		l.change(func(*node.Node) {})
		l.pass(interval)
		l.expect(Unknown)
	})
}

func TestOnlyRunsThatTakeTurnsAreAClone(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.beats(1, 2, 3, 4, 5, 6, 7, 8, 9, 10) // a crash loop
		l.beats(11, 10, 11, 11)                // one late heartbeat
		l.expectClone(false)
		l.beats(12, 11, 12)
		l.expectClone(true)

		l.Reset(0)
		l.pass(time.Hour)
		l.expectClone(true)
		for range quietTimeouts * timeout / (interval / 2) {
			l.expectClone(true)
			l.beats(11)
		}
		l.beats(11)
		l.expectClone(false)
	})
}

func TestAWatcherGetsTheStateAndThenOnlyNews(t *testing.T) {
	asLeader(t, func(l *leader) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		var got []curatorv1.Health
		go l.Watch(ctx, func(nodes []*curatorv1.WatchHealthResponse_NodeHealth, _ bool) error { //nolint:errcheck // it ends with ctx
			got = append(got, nodes[0].Health)
			return ctx.Err()
		})
		synctest.Wait()
		l.beats(1, 1, 1)
		l.pass(time.Minute)
		l.change(func(n *node.Node) { n.State = node.Decommissioned })
		synctest.Wait()
		if diff := cmp.Diff([]curatorv1.Health{Unknown, Healthy, TimedOut, Unknown}, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestARunFromAnotherBootIsARivalForOneTimeout(t *testing.T) {
	asLeader(t, func(l *leader) {
		const first, restarted, otherBoot = 1<<32 | 1, 1<<32 | 2, 2<<32 | 1
		l.Beat(id, first, 0)
		l.pass(timeout - time.Second)
		if l.HasConflictingAgent(id, first) || l.HasConflictingAgent(id, restarted) || !l.HasConflictingAgent(id, otherBoot) {
			t.Error("only another boot has a rival")
		}
		l.pass(time.Second)
		if l.HasConflictingAgent(id, otherBoot) {
			t.Error("a silent run is still a rival")
		}
	})
}

func TestRunsOfOneBootConflictOnlyIfTheyOverlap(t *testing.T) {
	asLeader(t, func(l *leader) {
		const first, second = 1<<32 | 1, 1<<32 | 2
		l.beats(first, second)
		l.Beat(id, first, interval) // it was on its way when the agent restarted
		if l.HasConflictingAgent(id, second) {
			t.Error("a restart is a conflict")
		}
		l.beats(first)
		if !l.HasConflictingAgent(id, second) || !l.HasConflictingAgent(id, first) || !l.HasConflictingAgent(id, 0) {
			t.Error("two live agents are no conflict")
		}
	})
}

func TestALeaderListensForOneTimeout(t *testing.T) {
	const run, restarted, rebooted = 1<<32 | 1, 1<<32 | 2, 2<<32 | 1
	for name, c := range map[string]struct {
		event func(*leader)
		run   uint64
		waits bool
	}{
		"after nothing":               {func(*leader) {}, run, false},
		"after a restart of an agent": {func(*leader) {}, restarted, false},
		"after a boot":                {func(*leader) {}, rebooted, true},
		"after an election":           {(*leader).failOver, run, true},
		"for an unnamed run":          {(*leader).failOver, 0, true},
		"after a stall":               {func(l *leader) { time.Sleep(time.Minute); l.Sweep() }, run, true},
	} {
		t.Run(name, func(t *testing.T) {
			asLeader(t, func(l *leader) {
				l.change(func(n *node.Node) { n.Key = []byte{2} }) // it enrols under this leader
				l.beats(run)
				c.event(l)
				l.NoteRun(id, c.run)
				l.pass(timeout - time.Second)
				if l.HasListened(id, c.run) == c.waits {
					t.Errorf("before the time-out, it waits: %v", !c.waits)
				}
				l.pass(time.Second)
				if !l.HasListened(id, c.run) {
					t.Error("it still waits")
				}
			})
		})
	}
}

func TestAForcedNodeHasNoHealthButCanHaveAClone(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.change(func(n *node.Node) { _ = n.ForceDecommission("", time.Now()) })
		l.beats(1, 2, 1, 2, 1)
		l.expect(Unknown)
		l.expectClone(true)
		if count := l.Count(); count[Unknown]+count[Healthy] != 0 {
			t.Errorf("it is counted: %v", count)
		}

		// An operator says that one is gone, but both run on.
		l.change(func(n *node.Node) { _ = n.Release("cloned", "", "") })
		l.beats(1)
		l.expectClone(false)
		l.beats(2, 1)
		l.expectClone(true)
	})
}

func TestSilenceProvesNothingWhileAMemberIsTooBusyToListen(t *testing.T) {
	asLeader(t, func(l *leader) {
		const run = 1<<32 | 1
		l.Beat(id, run, 0)
		for range 4 {
			l.pass(timeout - SweepInterval)
			l.NoteBusy(0)
		}
		l.pass(timeout - SweepInterval)
		l.expect(Unknown)
		if l.HasListened(id, run) {
			t.Error("a copy that was kept waiting would not have been heard")
		}
		l.pass(SweepInterval)
		l.expect(TimedOut)
		if !l.HasListened(id, run) {
			t.Error("it has listened for a whole time-out since")
		}
		l.NoteBusy(0)
		l.pass(SweepInterval)
		l.expect(TimedOut) // it had its chance before
	})
}

func TestAnAgentThatABusyMemberToldToWaitHasAWholeTimeoutAfterThat(t *testing.T) {
	const run, pause = 1<<32 | 1, 2 * interval
	for name, tell := range map[string]func(*leader){
		"under this leader": func(l *leader) { l.NoteBusy(pause); l.NoteBusy(0) },
		"under the last":    func(l *leader) { l.Reset(pause) },
		"under the last, before the time-out was lowered": func(l *leader) {
			l.Reset(pause)
			l.timeout /= 3
			l.change(func(*node.Node) {})
		},
		"before the time-out was lowered twice": func(l *leader) {
			l.NoteBusy(pause)
			for range 2 {
				l.timeout /= 2
				l.change(func(*node.Node) {})
			}
		},
		"before the time-out was lowered": func(l *leader) {
			l.NoteBusy(pause)
			l.timeout /= 3
			l.change(func(*node.Node) {})
		},
	} {
		t.Run(name, func(t *testing.T) {
			asLeader(t, func(l *leader) {
				l.Beat(id, run, 0)
				tell(l)
				l.pass(pause + timeout - SweepInterval)
				l.expect(Unknown)
				if l.HasListened(id, 0) {
					t.Error("a copy whose member has frozen since may still be looking for another")
				}
				l.pass(SweepInterval)
				l.expect(TimedOut)
				if !l.HasListened(id, 0) {
					t.Error("it has listened for a whole time-out since")
				}
			})
		})
	}
}

func TestOverloadNeitherRevivesNorSilencesAForcedNode(t *testing.T) {
	asLeader(t, func(l *leader) {
		expect := func(want curatorv1.Health) {
			l.t.Helper()
			if got := l.Unwell()[id]; got != want {
				l.t.Errorf("budgets take it for %v, want %v", got, want)
			}
		}
		l.change(func(n *node.Node) { _ = n.ForceDecommission("", time.Now()) })
		l.pass(2 * timeout)
		l.NoteBusy(0)
		l.pass(SweepInterval)
		expect(TimedOut)

		l.Beat(id, 1, 0)
		for range 4 {
			l.NoteBusy(0)
			l.pass(timeout / 2)
			expect(Unknown)
		}
	})
}
