package client

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
)

// memberList is where a client believes the cluster to be.
type memberList struct {
	fixed    bool
	onChange []func([]string)
	// known is sorted and never empty. It is replaced under mu, never edited, so onChange may read it.
	known atomic.Pointer[[]string]

	mu         sync.Mutex
	advertised []string // what the cluster said last
}

// learn takes in the members' endpoints, as the member reached at via gave them.
func (m *memberList) learn(advertised []string, via string) {
	if m.fixed || len(advertised) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	known := *m.known.Load()
	if slices.Equal(advertised, m.advertised) && slices.Equal(advertised, known) {
		return
	}
	// A config file must load again after these are written to it.
	if checkEndpoints(advertised) != nil {
		return
	}
	next := slices.Clone(advertised)
	if !slices.Contains(advertised, via) {
		// This is a proxy or a tunnel, and so may the other addresses be that never were a member's.
		next = append(next, via)
		for _, endpoint := range known {
			if !slices.Contains(m.advertised, endpoint) {
				next = append(next, endpoint)
			}
		}
	}
	m.advertised = slices.Clone(advertised)
	next = sortedSet(next)
	if !slices.Equal(next, known) {
		m.known.Store(&next)
		for _, f := range m.onChange {
			f(slices.Clone(next))
		}
	}
}

func sortedSet(endpoints []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(endpoints)))
}

func checkEndpoints(endpoints []string) error {
	if len(endpoints) == 0 {
		return errors.New("there are no endpoints; give the HOST:PORT of at least one member")
	}
	for _, endpoint := range endpoints {
		host, port, _ := net.SplitHostPort(endpoint)
		number, err := strconv.ParseUint(port, 10, 16)
		stray := strings.ContainsFunc(host, func(r rune) bool { return r == ' ' || r == '/' || !unicode.IsPrint(r) })
		if err != nil || number == 0 || host == "" || stray {
			return fmt.Errorf("endpoint %.80q is not HOST:PORT, such as curator.example.com:7835 or [fd00::1]:7835", endpoint)
		}
	}
	return nil
}
