package kube

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func guardOver(total, absent int) (*guard, map[string]bool) {
	nodes := map[string]bool{}
	for i := range total {
		nodes[strconv.Itoa(i)] = i < absent
	}
	return &guard{window: time.Minute, census: func() map[string]bool { return nodes }}, nodes
}

func TestPruneLimit(t *testing.T) {
	for _, test := range []struct {
		flag        string
		total, most int
	}{{"", 3, 1}, {"", 19, 1}, {"", 20, 2}, {"", 1000, 100}, {"5", 20, 5}, {"5", 100, 10}, {"50%", 21, 10}} {
		for absent, want := range map[int]bool{test.most: true, test.most + 1: false} {
			g, _ := guardOver(test.total, absent)
			if test.flag != "" {
				if err := g.limit.Set(test.flag); err != nil {
					t.Fatal(err)
				}
			}
			if err := g.admit("0"); (err == nil) != want {
				t.Errorf("%d of %d with --max-prune %q: %v", absent, test.total, test.flag, err)
			}
		}
	}
	for _, bad := range []string{"", "0", "-1", "0.5", "5%", "101%", "all"} {
		if new(PruneLimit).Set(bad) == nil {
			t.Errorf("--max-prune %q was accepted", bad)
		}
	}
}

func TestLossesAddUpWithinTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, nodes := guardOver(30, 0)
		for i, want := range []bool{true, true, true, false} {
			name := strconv.Itoa(i)
			nodes[name] = true
			if err := g.admit(name); (err == nil) != want {
				t.Fatalf("loss %d: %v", i+1, err)
			} else if want {
				delete(nodes, name)
			}
			time.Sleep(5 * time.Second)
		}
		time.Sleep(g.window)
		if err := g.admit("3"); err != nil {
			t.Fatalf("after the window: %v", err)
		}
	})
}

func TestTheLastNodesAreSafeWhileRecordsReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, nodes := guardOver(30, 10)
		for i := range 10 {
			if g.admit("9") == nil {
				t.Fatalf("admitted after %d records came back", i)
			}
			nodes[strconv.Itoa(i)] = false
			time.Sleep(5 * time.Second)
		}
	})
}
