package health

import (
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
)

func TestARememberedOutageIsShownAndIsNoEvidence(t *testing.T) {
	asLeader(t, func(l *leader) {
		heard := time.Now()
		l.Beat(id, 0, 0)
		l.pass(time.Minute)
		outage := l.nodes[id].outage
		l.Reset(0)
		l.nodes[id].outage = outage // as Recall does
		l.pass(time.Second)

		want := Status{Health: TimedOut, Remembered: true, LastSeen: heard, DownSince: heard.Add(timeout), Age: time.Minute + time.Second}
		check := func() {
			t.Helper()
			got := l.Shown(id)
			if got.Health != want.Health || got.Remembered != want.Remembered || !got.LastSeen.Equal(want.LastSeen) || !got.DownSince.Equal(want.DownSince) || got.Age != want.Age {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		}
		check()
		l.expect(Unknown)
		// An overload keeps a node that this leader never found down from becoming so.
		for range 8 {
			l.NoteBusy(0)
			l.pass(interval)
			if got := l.Unwell()[id]; got != Unknown {
				t.Fatalf("a budget sees %v", got)
			}
		}
		l.pass(timeout)
		l.expect(TimedOut)
		want.Remembered, want.Age = false, time.Since(heard)
		check()

		l.Beat(id, 0, 0)
		want = Status{Health: Healthy, LastSeen: time.Now()}
		check()
	})
}

func TestNoOutageBeginsAtAFailoverAnOverloadOrAStall(t *testing.T) {
	asLeader(t, func(l *leader) {
		for name, trouble := range map[string]func(){
			"failover": func() { l.pass(timeout - time.Second); l.Reset(0) },
			"stall":    func() { time.Sleep(time.Minute) },
			"overload": func() {
				for range 8 {
					l.NoteBusy(0)
					l.pass(interval)
				}
			},
		} {
			l.Beat(id, 0, 0)
			trouble()
			l.pass(interval)
			if got := l.Shown(id); got.Health != Unknown || len(l.unsaved) > 0 {
				t.Errorf("after the %s: %+v, with %v to save", name, got, l.unsaved)
			}
		}
	})
}

func TestALongerTimeoutEndsNoOutage(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.Beat(id, 0, 0)
		l.pass(timeout + time.Second)
		since := l.Shown(id).DownSince
		l.timeout = time.Minute
		l.change(func(*node.Node) {})
		for range 2 {
			l.pass(timeout * 2)
			if got := l.Shown(id); got.Health != TimedOut || !got.DownSince.Equal(since) {
				t.Fatalf("got %+v for a node that is silent since %v", got, since)
			}
		}
		l.Beat(id, 0, 0)
		if got := l.Shown(id); got.Health != Healthy {
			t.Fatalf("got %+v after a heartbeat", got)
		}
	})
}
