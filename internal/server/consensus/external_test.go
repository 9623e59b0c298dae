package consensus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
)

func TestExternalConfig(t *testing.T) {
	t.Parallel()
	good := consensustest.ExternalServer(t)
	address := strings.TrimPrefix(good.Endpoints[0], "https://")
	type config = external.Config
	for prefix, want := range map[string]string{"": "/curator/", "/a": "/a/", "a/": "a/"} {
		cfg := good
		cfg.Prefix, cfg.Endpoints = prefix, []string{" " + address, good.Endpoints[0] + "/", ""}
		if got := consensustest.Connect(t, cfg).Prefix; got != want {
			t.Errorf("prefix %q became %q, want %q", prefix, got, want)
		}
	}
	for want, change := range map[string]func(*config){
		"no etcd endpoint":  func(cfg *config) { cfg.Endpoints = nil },
		"not encrypted":     func(cfg *config) { cfg.Endpoints = []string{"http://" + address} },
		"not a URL":         func(cfg *config) { cfg.Endpoints = []string{"https://localhost"} },
		"given together":    func(cfg *config) { cfg.Key = "" },
		"no such file":      func(cfg *config) { cfg.CACert += ".missing" },
		"no certificate in": func(cfg *config) { cfg.CACert = cfg.Key },
		"does not match":    func(cfg *config) { cfg.Cert = cfg.CACert },
	} {
		cfg := good
		change(&cfg)
		_, err := external.Connect(cfg)
		wantError(t, err, want)
	}

	// As an editor on Windows saves them.
	for _, path := range []string{good.CACert, good.Cert, good.Key} {
		text, err := os.ReadFile(path)
		check(t, err)
		check(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
	}
	e := consensustest.Connect(t, good)
	check(t, e.StepDown(t.Context()))
	if e.Members != nil {
		t.Error("an external etcd offers to change its members")
	}
}

func TestUnreachableEtcdSaysWhy(t *testing.T) {
	t.Parallel()
	untrusted := consensustest.ExternalServer(t)
	untrusted.CACert = untrusted.Cert
	for want, cfg := range map[string]external.Config{
		"unknown authority":  untrusted,
		"connection refused": {Endpoints: []string{testenv.FreeAddr(t)}},
	} {
		e, err := external.Connect(cfg)
		check(t, err)
		testenv.Eventually(t, "the reason", func() error {
			err := e.WaitVoter(within(t, 300*time.Millisecond))
			return expect(strings.Contains(fmt.Sprint(err), want), "got %v, want %q", err, want)
		})
		check(t, e.Close())
	}
}

func TestLeases(t *testing.T) {
	t.Parallel()
	cfg := consensustest.ExternalServer(t)
	direct := consensustest.Connect(t, cfg)
	cable := newCable(t, cfg.Endpoints[0])
	cfg.Endpoints = []string{cable.endpoint}
	remote := consensustest.Connect(t, cfg)

	term := campaign(t, remote, first)
	_, err := direct.Campaign(within(t, 300*time.Millisecond), second)
	wantIs(t, err, context.DeadlineExceeded)

	// The same candidate, as after a crash, need not wait for a lease that is being kept alive.
	again := campaign(t, direct, first)
	await(t, "the end of the replaced term", term.Done())
	term.Resign()
	if !holds(t, direct, again) {
		t.Error("the old term's resignation ended the new one")
	}
	again.Resign()
	if resp, err := direct.Client.Get(patient(t), direct.Prefix+"leader", clientv3.WithCountOnly()); err != nil || resp.Count != 0 {
		t.Errorf("the claim outlived its resignation: %v, %v", resp, err)
	}

	term = campaign(t, remote, first)
	cable.frozen.Store(true)
	await(t, "a cut-off leader to give up", term.Done())
	campaign(t, direct, second)
	term.Resign()
	cable.frozen.Store(false)
	if holds(t, remote, term) {
		t.Error("a deposed leader wrote")
	}
}

func TestFrozenEndpoint(t *testing.T) {
	t.Parallel()
	cfg := consensustest.ExternalServer(t)
	direct := consensustest.Connect(t, cfg)
	cable := newCable(t, cfg.Endpoints[0])
	cfg.Endpoints = append(cfg.Endpoints, cable.endpoint)
	e := consensustest.Connect(t, cfg)
	sees := observe(t, e)
	testenv.Eventually(t, "both endpoints to be in use", func() error {
		put(t, e, "k", "v")
		return expect(cable.carried.Load() > 10_000, "one is idle")
	})
	term := campaign(t, e, first)
	sees(first)
	cable.frozen.Store(true)
	// A lease that was not renewed would pass to the rival in this time.
	_, err := direct.Campaign(within(t, 3*time.Second), second)
	wantIs(t, err, context.DeadlineExceeded)
	if !holds(t, direct, term) {
		t.Error("one frozen endpoint ended the term")
	}
	inUse := func(want int) {
		testenv.Eventually(t, "a change of endpoints", func() error {
			return expect(len(e.Client.Endpoints()) == want, "they are %v", e.Client.Endpoints())
		})
	}
	inUse(1)
	cable.frozen.Store(false)
	inUse(2)
}

func TestEveryExternalMemberShrinks(t *testing.T) {
	t.Parallel()
	endpoints := externalTrio(t)
	cfg := external.Config{Endpoints: endpoints, Maintain: true}
	e := consensustest.Connect(t, cfg)
	waste(t, e)
	trickle(t, e)
	background(t, e.MaintainQuickly)
	background(t, consensustest.Connect(t, cfg).MaintainQuickly)
	for _, endpoint := range endpoints {
		awaitSmall(t, consensustest.Connect(t, external.Config{Endpoints: []string{endpoint}}))
	}
}

// externalTrio starts a plain etcd of three members, without TLS.
func externalTrio(t *testing.T) (endpoints []string) {
	var configs []*embed.Config
	var initial []string
	for i := range 3 {
		cfg := embed.NewConfig()
		cfg.Name, cfg.Dir, cfg.EnableGRPCGateway = fmt.Sprint("etcd", i), t.TempDir(), false
		cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
		cfg.ListenPeerUrls = []url.URL{{Scheme: "http", Host: testenv.FreeAddr(t)}}
		cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: testenv.FreeAddr(t)}}
		cfg.AdvertisePeerUrls, cfg.AdvertiseClientUrls = cfg.ListenPeerUrls, cfg.ListenClientUrls
		configs, initial = append(configs, cfg), append(initial, cfg.InitialClusterFromName(cfg.Name))
		endpoints = append(endpoints, cfg.ListenClientUrls[0].String())
	}
	var servers []*embed.Etcd
	for _, cfg := range configs {
		cfg.InitialCluster, cfg.SocketOpts.ReuseAddress = strings.Join(initial, ","), true
		server, err := embed.StartEtcd(cfg)
		check(t, err)
		servers = append(servers, server)
		t.Cleanup(func() {
			server.Server.HardStop()
			server.Close()
		})
	}
	for _, server := range servers {
		await(t, "etcd to start", server.Server.ReadyNotify())
	}
	return endpoints
}

// cable is a proxy that can go silent.
type cable struct {
	endpoint string
	frozen   atomic.Bool
	carried  atomic.Int64
}

func newCable(t *testing.T, target string) *cable {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	c := &cable{endpoint: "https://" + listener.Addr().String()}
	var running sync.WaitGroup
	t.Cleanup(func() {
		c.frozen.Store(false)
		check(t, listener.Close())
		running.Wait()
	})
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(target, "https://"))
			if err != nil {
				_ = near.Close()
				continue
			}
			for src, dst := range map[net.Conn]net.Conn{near: far, far: near} {
				running.Go(func() {
					_, _ = io.Copy(io.MultiWriter(c, dst), src)
					_ = errors.Join(src.Close(), dst.Close())
				})
			}
		}
	})
	return c
}

func (c *cable) Write(p []byte) (int, error) {
	for c.frozen.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	c.carried.Add(int64(len(p)))
	return len(p), nil
}
