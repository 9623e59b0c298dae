package monitor_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/nodecurator/nodecurator/internal/monitor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// serve returns a function that checks a page. The client's connection stays open until the server stops.
func serve(t *testing.T, options monitor.Options) func(path string, code int, part string) {
	listener := listen(t)
	done := make(chan error)
	go func() { done <- monitor.Serve(t.Context(), listener, options) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return func(path string, code int, part string) {
		t.Helper()
		reply, err := http.Get("http://" + listener.Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		if body, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != code || !strings.Contains(string(body), part) {
			t.Errorf("%s: got %d %q, %v; want %d with %q", path, reply.StatusCode, body, err, code, part)
		}
	}
}

func TestPages(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "nodes"}, func() float64 { return 7 }))
	var ready atomic.Bool
	want := serve(t, monitor.Options{Gatherer: registry, Pprof: true, Ready: func() error {
		if !ready.Load() {
			return errors.New("no leader")
		}
		return nil
	}})
	want("/metrics", 200, "\nnodes 7\n")
	want("/healthz", 200, "ok")
	want("/readyz", 503, "no leader")
	ready.Store(true)
	want("/readyz", 200, "ok")
	want("/debug/pprof/goroutine?debug=1", 200, "goroutine profile")
	want("/debug/pprof/cmdline", 404, "")
}

func TestZeroOptionsServeOnlyProbes(t *testing.T) {
	want := serve(t, monitor.Options{})
	want("/readyz", 200, "ok")
	want("/metrics", 404, "")
	want("/debug/pprof/", 404, "")
}

func TestServeClosesItsListenerAndReportsABrokenOne(t *testing.T) {
	listener := listen(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := monitor.Serve(ended, listener, monitor.Options{}); err != nil {
		t.Fatal(err)
	}
	if err := monitor.Serve(t.Context(), listener, monitor.Options{}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v, want a closed listener", err)
	}
}
