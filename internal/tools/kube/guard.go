package kube

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A PruneLimit is how many Nodes may be deleted for absence: a number, or a share of all Nodes. It is a flag value.
// It only ever raises the limit above 10% or one Node, which is what the zero value allows.
type PruneLimit struct {
	count, percent int
}

// Set parses "25" or "25%".
func (l *PruneLimit) Set(text string) error {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.Atoi(digits)
	switch {
	case err != nil || n < 1 || isPercent && n > 100:
		return errors.New("use a number of Nodes from 1 up, such as 25, or a share up to 100%, such as 30%")
	case isPercent && n < 10:
		return errors.New("the limit is 10% and can only be raised")
	case isPercent:
		*l = PruneLimit{percent: n}
	default:
		*l = PruneLimit{count: n}
	}
	return nil
}

func (l *PruneLimit) String() string {
	if l.count > 0 {
		return strconv.Itoa(l.count)
	}
	return strconv.Itoa(max(10, l.percent)) + "%"
}

// Type names the value in a flag's help.
func (*PruneLimit) Type() string { return "N|N%" }

func (l *PruneLimit) of(total int) int { return max(1, l.count, total*max(10, l.percent)/100) }

// A guard keeps a wrong or freshly restored registry from emptying Kubernetes.
//
// It counts every Node that has lacked a record at any time within the window, deleted or not. So records that vanish
// one by one add up, and the last few Nodes are not deleted while an operator is still putting their records back.
type guard struct {
	limit  PruneLimit
	window time.Duration
	// census maps the name of each Node to whether it is to be pruned.
	census func() map[string]bool

	mu       sync.Mutex
	lastSeen map[string]time.Time
	// refusal is reused for a second, so that a fleet of absent records costs one census and not one each.
	refusal   error
	refusedAt time.Time
}

// admit returns nil if the Node called name may be deleted for absence.
func (g *guard) admit(name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if g.lastSeen == nil {
		g.lastSeen = map[string]time.Time{}
	}
	g.lastSeen[name] = now
	if g.refusal != nil && now.Sub(g.refusedAt) < time.Second {
		return g.refusal
	}

	nodes := g.census()
	for name, absent := range nodes {
		if absent {
			g.lastSeen[name] = now
		}
	}
	maps.DeleteFunc(g.lastSeen, func(_ string, seen time.Time) bool { return now.Sub(seen) > g.window })
	total := len(nodes)
	for name := range g.lastSeen {
		if _, exists := nodes[name]; !exists {
			total++
		}
	}
	g.refusal, g.refusedAt = nil, now
	if lost, limit := len(g.lastSeen), g.limit.of(total); lost > limit {
		g.refusal = fmt.Errorf("%d of %d Nodes lack a record or lately did, and the limit is %d; "+
			"check that this is the right curator cluster, then run with --max-prune %d", lost, total, limit, lost)
	}
	return g.refusal
}
