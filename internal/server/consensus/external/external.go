// Package external connects to an etcd cluster that somebody else runs.
package external

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/etcdlog"
)

// etcd's defaults are 128 operations and 1.5 MiB.
const (
	maxTxnOps   = 120
	maxTxnBytes = 1536<<10 - consensus.TxnOverhead/2
)

// Config describes an etcd cluster that somebody else runs.
type Config struct {
	// Endpoints are URLs or HOST:PORT.
	Endpoints []string
	// CACert, Cert and Key name PEM files. Without CACert, the system's authorities are trusted.
	CACert, Cert, Key string
	// Prefix starts every key. Empty means DefaultPrefix.
	Prefix string
	// Maintain permits compacting, defragmenting and disarming, which affect every user of that etcd.
	Maintain bool
	Log      *slog.Logger
}

// Connect checks the configuration and returns without waiting for etcd; see [consensus.Etcd.WaitVoter].
func Connect(cfg Config) (*consensus.Etcd, error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	tlsConfig, err := cfg.tlsConfig()
	if err != nil {
		return nil, err
	}
	urls, err := cfg.urls()
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(urls[0], "http://") {
		tlsConfig = nil
	}
	endpoints, err := openEndpoints(urls, tlsConfig)
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   urls,
		TLS:         tlsConfig,
		Logger:      zap.New(etcdlog.NewCore(log)),
		DialOptions: append(slices.Clone(dialOptions), grpc.WithContextDialer(endpoints.dial)),
	})
	if err != nil {
		endpoints.close()
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	e, life := &cluster{client: client, endpoints: endpoints, log: log}, consensus.NewLifetime()
	if len(endpoints) > 1 {
		life.Go(func() { e.checkEndpoints(life.Context()) })
	}
	return &consensus.Etcd{
		Client: client, Prefix: strings.TrimSuffix(cmp.Or(cfg.Prefix, consensus.DefaultPrefix), "/") + "/",
		MaxTxnOps: maxTxnOps, MaxTxnBytes: maxTxnBytes, BatchBytes: maxTxnBytes,
		MaintainDatabase: cfg.Maintain, Backend: e, Life: life, Log: log,
	}, nil
}

// cluster is the [consensus.Backend] of an external etcd.
type cluster struct {
	client    *clientv3.Client
	endpoints endpoints
	log       *slog.Logger
	// alarmsHidden warns that etcd does not show its alarms.
	alarmsHidden sync.Once
}

func (*cluster) Attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, consensus.AttemptTimeout)
}

func (e *cluster) CheckVoter(ctx context.Context, key string) error {
	// The client's own calls wait for a connection, and never say why there is none.
	if _, err := e.status(ctx); unreachable(err) {
		return err
	}
	_, err := e.client.Get(ctx, key)
	return err
}

func (*cluster) Drain(context.Context) error { return nil }

func (e *cluster) Close() { e.endpoints.close() }

// urls gives each endpoint a scheme. etcd's client takes the first one's for all, and with http ignores certificates.
func (cfg Config) urls() ([]string, error) {
	secure := cfg.CACert != "" || cfg.Cert != "" || strings.Contains(strings.Join(cfg.Endpoints, " "), "https://")
	want := "http"
	if secure {
		want = "https"
	}
	var endpoints []string
	for i, endpoint := range cfg.Endpoints {
		endpoint = strings.TrimSpace(endpoint)
		if endpoint == "" {
			continue
		}
		scheme, address, found := strings.Cut(endpoint, "://")
		if !found {
			scheme, address = want, endpoint
		}
		address = strings.TrimSuffix(address, "/")
		// The errors count instead of quoting, because a URL can hold a password.
		if scheme == "http" && secure {
			return nil, fmt.Errorf("etcd endpoint %d is not encrypted, but other settings ask for TLS; use https://", i+1)
		}
		if scheme != want || consensus.CheckAddress(address) != nil {
			return nil, fmt.Errorf("etcd endpoint %d is not a URL such as https://etcd-1:2379", i+1)
		}
		if url := scheme + "://" + address; !slices.Contains(endpoints, url) {
			endpoints = append(endpoints, url)
		}
	}
	if len(endpoints) == 0 {
		return nil, errors.New("no etcd endpoint is given")
	}
	return endpoints, nil
}

func (cfg Config) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if cfg.CACert != "" {
		text, err := readText(cfg.CACert)
		if err != nil {
			return nil, fmt.Errorf("reading etcd's CA certificate: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form", cfg.CACert)
		}
	}
	if (cfg.Cert == "") != (cfg.Key == "") {
		return nil, errors.New("a client certificate for etcd and its key must be given together")
	}
	if cfg.Cert == "" {
		return config, nil
	}
	// Reading at each handshake picks up a renewed certificate.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certPEM, certErr := readText(cfg.Cert)
		keyPEM, keyErr := readText(cfg.Key)
		cert, err := tls.X509KeyPair(certPEM, keyPEM)
		if err := cmp.Or(certErr, keyErr, err); err != nil {
			return nil, fmt.Errorf("reading the client certificate for etcd from %s and %s: %w", cfg.Cert, cfg.Key, err)
		}
		return &cert, nil
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}

// readText heeds the byte order mark that some editors add.
func readText(path string) ([]byte, error) {
	raw, err := os.ReadFile(path) //nolint:gosec // the operator's own file
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return text, err
}
