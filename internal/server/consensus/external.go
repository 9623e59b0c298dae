package consensus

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

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"
)

// etcd's defaults are 128 operations and 1.5 MiB.
const (
	externalTxnOps   = 120
	externalTxnBytes = 1536<<10 - txnOverhead/2
)

// ExternalConfig describes an etcd cluster that somebody else runs.
type ExternalConfig struct {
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

// Connect checks the configuration and returns without waiting for etcd; see [Etcd.WaitVoter].
func Connect(cfg ExternalConfig) (*Etcd, error) {
	log := orDiscard(cfg.Log)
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
		Logger:      zap.New(newLogCore(log)),
		DialOptions: append(slices.Clone(dialOptions), grpc.WithContextDialer(endpoints.dial)),
	})
	if err != nil {
		endpoints.close()
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	e := newEtcd(client, log)
	e.endpoints = endpoints
	e.Prefix = strings.TrimSuffix(cmp.Or(cfg.Prefix, DefaultPrefix), "/") + "/"
	e.maintain, e.MaxTxnOps, e.MaxTxnBytes = cfg.Maintain, externalTxnOps, externalTxnBytes
	if len(endpoints) > 1 {
		e.spawn(e.steer)
	}
	return e, nil
}

// urls gives each endpoint a scheme. etcd's client takes the first one's for all, and with http ignores certificates.
func (cfg ExternalConfig) urls() ([]string, error) {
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
		if scheme != want || checkAddress(address) != nil {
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

func (cfg ExternalConfig) tlsConfig() (*tls.Config, error) {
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

// externalStatus asks whichever endpoint is next. It fails at once, with the reason, if none can be reached.
func (e *Etcd) externalStatus(ctx context.Context) (*pb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return pb.NewMaintenanceClient(e.Client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
}
