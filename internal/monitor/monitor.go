// Package monitor serves a daemon's metrics and probes over plain HTTP.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Options says what to serve.
type Options struct {
	// Gatherer is the source of /metrics. With nil there is no such page.
	Gatherer prometheus.Gatherer
	// Ready says why the daemon cannot do its job now. Anyone who can connect reads that error. Nil means always ready.
	Ready func() error
	// Pprof adds Go's profiles under /debug/pprof/.
	Pprof bool
}

// Serve answers /metrics, /healthz (the process runs) and /readyz until ctx ends, and then returns nil.
// It closes listener and every connection.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	server := &http.Server{
		Handler:     handler(options),
		ReadTimeout: 10 * time.Second,
		// The pprof handlers add the length of a profile to this.
		WriteTimeout: time.Minute,
		IdleTimeout:  5 * time.Minute,
	}
	// No request here is worth delaying a shutdown for.
	closeAll := func() { _ = server.Close() }
	defer closeAll()
	defer context.AfterFunc(ctx, closeAll)()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics on %s: %w", listener.Addr(), err)
	}
	return nil
}

func handler(options Options) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(nil))
	mux.Handle("GET /readyz", probe(options.Ready))
	if options.Gatherer != nil {
		mux.Handle("GET /metrics", promhttp.HandlerFor(options.Gatherer, promhttp.HandlerOpts{}))
	}
	if options.Pprof {
		// No cmdline page: the command line can hold a ticket.
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if check != nil {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
