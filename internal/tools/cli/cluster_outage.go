package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// handshakeTime is how long a member has to show that it is running. It needs no quorum for that.
const handshakeTime = 3 * time.Second

// explainOutage lists which endpoints have a running member. If none has, cause says it all.
func (e *env) explainOutage(cause error) error {
	if errors.Is(cause, client.ErrRefused) || errors.Is(cause, client.ErrWrongCluster) {
		return cause
	}
	cfg, err := e.config()
	if err != nil {
		return cause
	}
	settings, err := tlsSettings(cfg)
	if err != nil {
		return cause
	}
	// The command's own time may have run out, and this is what it has to show for it.
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTime)
	defer cancel()
	endpoints := e.client.Endpoints()
	failures := make([]error, len(endpoints))
	var probes sync.WaitGroup
	for i, endpoint := range endpoints {
		probes.Go(func() {
			conn, err := (&tls.Dialer{Config: settings}).DialContext(ctx, "tcp", endpoint)
			failures[i] = err
			if err == nil {
				conn.Close()
			}
		})
	}
	probes.Wait()

	running, t := 0, newTable(e.stderr)
	for i, endpoint := range endpoints {
		if failures[i] == nil {
			running++
			t.row("  "+endpoint, "running")
		} else {
			t.row("  "+endpoint, fmt.Sprintf("no answer (%v)", failures[i]))
		}
	}
	if running == 0 {
		return cause
	}
	e.notef("Endpoints:")
	_ = t.flush()
	if client.Reason(cause) != fault.NotServing {
		return cause
	}
	return fmt.Errorf(`no member has a quorum: %d of %s answered. More than half of the members must be running and able to reach each other; `+
		`if they are lost for good, see "curatord recover --help"`, running, count(len(endpoints), "endpoint"))
}

func tlsSettings(cfg client.Config) (*tls.Config, error) {
	ca, err := identity.ParseCertificate([]byte(cfg.CA))
	if err != nil {
		return nil, err
	}
	settings, err := identity.ClientTLS(identity.FingerprintOf(ca), []byte(cfg.Certificate), []byte(cfg.Key))
	if err != nil {
		return nil, err
	}
	settings.NextProtos = []string{"h2"}
	return settings, nil
}
