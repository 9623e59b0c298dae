package robustness

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults to inflict; 0 is the short run")
	seedFlag   = flag.Uint64("seed", 0, "fixes the faults and the clients' choices; 0 picks one")
	only       = flag.String("only", "", "inflict only the kinds of fault that match this regular expression, such as 'join by|power'")
	except     = flag.String("except", "^$", "leave out the kinds of fault that match this regular expression")
)

// run is a cluster with its clients, watchers and agents, and all that they have seen.
type run struct {
	*cluster
	seed       uint64
	history    *history
	nodeTicket string
	callers    []caller
	watchers   []*watcher
	// subjects has every name so far. The last few are in use, which keeps each one's history short.
	subjects []*subject
	// witness is written only by the test itself, to see that writes work.
	witness *subject
	// settling is set while the clients rest, and lets slow watchers catch up.
	settling atomic.Bool
	// pause is the clients' pace.
	pause atomic.Int64
	// live has the names of the members and of the agents that stay, by id.
	live atomic.Pointer[map[string]string]
	// machines are the ones that have yet to be retired, and unrecorded has a journal for each name whose clean-up
	// no watcher has seen.
	machines   []*machine
	unrecorded sync.Map
	// questions are the calls that wait on a deposed leader.
	questions sync.WaitGroup

	// tally counts what the jobs and the machines have covered.
	tally                                                 map[string]int
	longestCheck                                          time.Duration
	values, deposals                                      int
	events, tombstones, resumes, startsOver, trueTimeouts atomic.Int64
}

// calmEvery is how many faults pass between two pauses, in which every decommission must finish.
const calmEvery = 25

func TestFaults(t *testing.T) {
	if *seedFlag == 0 {
		*seedFlag = 1 + rand.Uint64N(1e9)
	}
	t.Logf("to repeat: go test ./internal/dev/robustness -run TestFaults -v -timeout 0 -seed %d -faults %d -members %d -external=%t -only '%s' -except '%s'",
		*seedFlag, *faultCount, *memberCount, *external, *only, *except)
	volatile := false
	t.Run("disks", func(t *testing.T) {
		d, err := disk.Mount(t.TempDir(), disk.Strict)
		if err != nil {
			t.Skipf("there will be no power loss: %v", err)
		}
		if err := d.Unmount(); err != nil {
			t.Fatal(err)
		}
		volatile = true
	})
	wanted, unwanted := regexp.MustCompile(*only), regexp.MustCompile(*except)
	s := scheduler{random: seeded(*seedFlag, "faults"), members: *memberCount, blows: blows(volatile), wants: func(p plan) bool {
		return wanted.MatchString(p.kind()) && !unwanted.MatchString(p.kind())
	}}
	// Most of a fault is waiting, so the short run uses several clusters at once.
	var clusters sync.WaitGroup
	defer clusters.Wait()
	for name, plans := range s.schedules(*faultCount) {
		test := func(t *testing.T) {
			if len(plans) == 0 {
				t.Skip("-only and -except leave no fault")
			}
			r := &run{cluster: newCluster(t, slices.ContainsFunc(plans, func(p plan) bool { return p.blow == powerLoss })), seed: *seedFlag, history: newHistory(), tally: map[string]int{}}
			r.inflictAll(plans)
		}
		clusters.Go(func() { t.Run(name, test) })
	}
}

func (r *run) inflictAll(plans []plan) {
	r.prepare()
	roll := r.startRoll()
	kinds := map[string]int{}
	defer r.report(kinds)
	// The first interrupt ends a long run after the fault under way, with every check and the report.
	interrupted := context.Background()
	if *faultCount > 0 {
		var stop context.CancelFunc
		interrupted, stop = signal.NotifyContext(interrupted, os.Interrupt)
		defer stop()
		context.AfterFunc(interrupted, stop)
	}
	for i, p := range plans {
		if interrupted.Err() != nil {
			break
		}
		r.round(i+1, p)
		kinds[p.kind()]++
		if (i+1)%calmEvery == 0 {
			r.finishMachines()
		}
	}
	r.finishMachines()
	roll.finish()
	r.awaitHeartbeats()
	r.settle(r.watchers, r.subjects)
	r.must(nil)
}

// seeded returns a source that depends only on the seed and on what it is for.
func seeded(seed uint64, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed, purpose))))
}

func (r *run) random(purpose string) *rand.Rand { return seeded(r.seed, r.t.Name()+purpose) }

func (r *run) uniqueValue() string {
	r.values++
	return fmt.Sprint("judge.", r.values)
}

func (r *run) prepare() {
	r.nodeTicket = r.newTicket()
	r.startAgents()
	for _, m := range r.members {
		library := r.dial(m)
		r.callers = append(r.callers,
			caller{name: "plain-a-" + m.name, pinned: m}, caller{name: "plain-b-" + m.name, pinned: m},
			caller{name: "library-" + m.name, library: library}, caller{name: "stream-" + m.name, library: library, streams: true})
	}
	r.watchers = slices.Concat(r.startWatchers(r.ctx, scope{}), r.startWatchers(r.ctx, scope{group: groups[0]}))
}

// round inflicts one fault on a working cluster, and checks all that can be checked afterwards.
func (r *run) round(n int, p plan) {
	// Each name is in use for two rounds, so that a fault can also undo what was checked before it.
	const fresh = 2
	leader := r.awaitHealthy()
	r.witness = r.newSubject(fmt.Sprintf("round-%d-witness", n))
	r.insist(pinnedTo(leader), r.witness, request{verb: register})
	r.witness.close()
	for i := range fresh {
		r.subjects = append(r.subjects, r.newSubject(fmt.Sprintf("round-%d-node-%d", n, i+1)))
	}
	subjects := r.subjects[max(0, len(r.subjects)-2*fresh):]
	ctx, endWatchers := context.WithCancel(r.ctx)
	defer endWatchers()
	watchers := slices.Concat(r.watchers, r.startWatchers(ctx, scope{name: subjects[0].name}))

	r.renewMachines(r.random(fmt.Sprint("machine", n)))
	stopCallers := r.startCallers(n, subjects)
	sleep(r.ctx, p.lead)
	if p.shape == ambush {
		stopCallers()
	}
	r.t.Logf("%s, %.1f s: fault %d, while %s leads: %v", time.Now().Format("15:04:05.000"), r.history.now().Seconds(), n, leader.name, p)
	r.inflict(n, p, leader)
	for _, m := range r.members {
		r.insist(pinnedTo(m), r.witness, request{verb: label})
		m.disturbed.CompareAndSwap(math.MaxInt64, time.Now().UnixNano())
	}
	stopCallers()
	r.settle(watchers, append(slices.Clone(subjects), r.witness))
	for _, s := range subjects[:len(subjects)-fresh] {
		s.close()
	}
}

// settle waits until every member and watcher has the fleet as a list shows it, and checks the subjects' histories
// with that list as their last read. A write whose outcome is unknown may land meanwhile, so each try lists anew.
func (r *run) settle(watchers []*watcher, subjects []*subject) {
	r.settling.Store(true)
	defer r.settling.Store(false)
	var fleet []*curatorv1.Node
	last := operation{request: request{verb: read}, outcome: answered, via: "list"}
	r.until("every member and watcher to converge", func(ctx context.Context) (err error) {
		last.called = r.history.now()
		if fleet, err = r.admin.ListNodes(ctx, &curatorv1.ListNodesRequest{}); err != nil {
			return err
		}
		last.returned = r.history.now()
		for _, n := range fleet {
			n.Health, n.HeartbeatAge, n.LastSeen, n.DownSince, n.HealthRemembered = 0, nil, nil, nil, false
		}
		return r.compareAll(ctx, watchers, fleet)
	})
	for _, s := range subjects {
		if i := slices.IndexFunc(fleet, func(n *curatorv1.Node) bool { return n.GetName() == s.name }); i >= 0 {
			last.reply = reply{record: recordOf(fleet[i])}
		} else {
			_, last.reply = record{}.apply(last.request)
		}
		r.history.add(s.name, last)
		r.checkHistory(s.name)
	}
}

func (r *run) compareAll(ctx context.Context, watchers []*watcher, fleet []*curatorv1.Node) error {
	for _, w := range watchers {
		if err := w.compare(fleet); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	for _, m := range r.members {
		v, _, err := m.mirror(ctx)
		if err == nil {
			err = v.compare(fleet)
		}
		if err != nil {
			return fmt.Errorf("a new stream from %s: %w", m.name, err)
		}
	}
	return nil
}

func (r *run) checkHistory(name string) {
	h, started := r.history.of(name), time.Now()
	err := h.check(5 * patience)
	r.longestCheck = max(r.longestCheck, time.Since(started))
	if err != nil {
		var text []byte
		for _, o := range h.operations {
			text = fmt.Appendln(text, o)
		}
		path := filepath.Join(r.evidence, name+".txt")
		r.must(os.WriteFile(path, text, 0o600))
		err = fmt.Errorf("%s, whose calls are in %s: %w", name, path, err)
	}
	r.must(err)
}

func formatCounts(counts map[string]int) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		list = append(list, fmt.Sprint(name, ": ", counts[name]))
	}
	return strings.Join(list, ", ")
}

// report says how much the run has covered, and fails one that has checked next to nothing.
func (r *run) report(kinds map[string]int) {
	outcomes, succeeded, mostUnknown := map[outcome]int{}, map[verb]int{}, 0
	for _, s := range r.subjects {
		before := outcomes[unknown]
		for _, o := range r.history.of(s.name).operations {
			outcomes[o.outcome]++
			if o.outcome == answered && o.refusal == 0 {
				succeeded[o.verb]++
			}
		}
		mostUnknown = max(mostUnknown, outcomes[unknown]-before)
	}
	r.t.Logf("faults in %v: %s", r.history.now().Round(time.Second), formatCounts(kinds))
	r.t.Logf("covered: %s, unsynced changes dropped: %d", formatCounts(r.tally), r.dropped)
	r.t.Logf("calls: %v, with at most %d unknown on one name; succeeded: %v", outcomes, mostUnknown, succeeded)
	r.t.Logf("the longest check of one name took %v", r.longestCheck.Round(time.Millisecond))
	r.t.Logf("watchers: %d events, %d tombstones, %d resumes, %d starts over", r.events.Load(), r.tombstones.Load(), r.resumes.Load(), r.startsOver.Load())
	r.t.Logf("%d deposed leaders questioned; %d reports of a silenced member as timed out", r.deposals, r.trueTimeouts.Load())
	if r.t.Failed() {
		return
	}
	for _, m := range r.members {
		if logged := m.readLog(); !*external {
			r.t.Logf("%s: %d compactions, %d snapshots loaded, %d reloads", m.name, logged.compactions, logged.snapshotsLoaded, logged.reloads)
		}
	}
	if succeeded[label] == 0 || succeeded[read] == 0 || r.tombstones.Load() == 0 || r.resumes.Load() == 0 {
		r.t.Error("the clients or the watchers did too little for the run to prove anything")
	}
}
