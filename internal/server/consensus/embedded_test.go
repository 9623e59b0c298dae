package consensus_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

var kills = flag.Int("kills", 4, "how many first starts of each kind to kill")

func TestRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m := c.members[0]
	put(t, m.Etcd, "k", "v")
	check(t, m.Close())
	if !embedded.HasData(m.cfg.Dir) {
		t.Error("a member left no data")
	}
	if _, err := m.Client.Get(t.Context(), "k"); err == nil {
		t.Error("a read after Close succeeded")
	}
	c.readdress(m)
	c.start(m)
	wantValue(t, m.Etcd, "k", "v")
}

func TestPeerPortWantsAPeerCertificate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	key := identity.NewKey()
	get := func(issuer *identity.CA, version uint16) error {
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: identity.ServerName, MinVersion: version, MaxVersion: version}
		config.RootCAs.AppendCertsFromPEM(c.ca.CertificatePEM())
		if issuer != nil {
			certPEM, err := issuer.IssueServer(key)
			check(t, err)
			cert, err := tls.X509KeyPair(certPEM, key.PEM())
			check(t, err)
			config.Certificates = []tls.Certificate{cert}
		}
		req, err := http.NewRequestWithContext(patient(t), http.MethodGet, "https://"+c.members[0].address()+"/members", nil)
		check(t, err)
		resp, err := (&http.Transport{TLSClientConfig: config}).RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	check(t, get(c.ca, tls.VersionTLS13))
	for who, err := range map[string]error{
		"no certificate": get(nil, tls.VersionTLS13),
		"another CA":     get(identity.NewCA("peers"), tls.VersionTLS13),
		"TLS 1.2":        get(c.ca, tls.VersionTLS12),
	} {
		if err == nil {
			t.Errorf("a caller with %s was served", who)
		}
	}
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m := c.prepare()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0")
	if err != nil {
		testenv.Unavailable(t, "this test needs IPv6 on loopback")
	}
	check(t, listener.Close())
	m.cfg.PeerListen, m.cfg.PeerAddress = listener.Addr().String(), listener.Addr().String()
	c.join(m)
	wantMembers(t, m, c.members[0], m)
}

func TestMistakesAreErrors(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	running := c.members[0]
	type config = embedded.Config
	for _, tt := range []struct {
		name   string
		change func(*config)
		want   string
	}{
		{"port taken", func(cfg *config) { cfg.PeerListen = running.cfg.PeerListen }, "address already in use"},
		{"folder taken", func(cfg *config) { cfg.Dir = running.cfg.Dir }, "in use by another process"},
		{"folder is a file", func(cfg *config) { cfg.Dir = filepath.Join(running.cfg.Dir, "peer.pem") }, "not a directory"},
		{"no port", func(cfg *config) { cfg.PeerAddress = "localhost" }, "not HOST:PORT"},
		{"no host", func(cfg *config) { cfg.PeerAddress = ":7834" }, "not HOST:PORT"},
		{"a URL", func(cfg *config) { cfg.PeerAddress = "https://localhost:7834" }, "not HOST:PORT"},
		{"bare IPv6", func(cfg *config) { cfg.PeerAddress = "::1:7834" }, "not HOST:PORT"},
		{"not listed", func(cfg *config) { cfg.Peers = []string{running.address()} }, "do not include this one"},
		{"nothing to recover", func(cfg *config) { cfg.ForceNew = true }, "no etcd data"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			m := c.prepare()
			wrong := m.cfg
			tt.change(&wrong)
			_, err := embedded.Start(wrong)
			wantError(t, err, tt.want)
			if strings.Contains(err.Error(), "backup") {
				t.Errorf("a mistake is called damage: %v", err)
			}
			if embedded.HasData(m.cfg.Dir) {
				t.Error("a failed start counts as data")
			}
		})
	}
}

const victimVariable = "CONSENSUS_TEST_VICTIM"

// victim is a member's configuration, for another process.
type victim struct {
	Config    embedded.Config
	Cert, Key []byte
}

func runVictim(spec string) {
	var v victim
	err := json.Unmarshal([]byte(spec), &v)
	if err == nil {
		v.Config.PeerCA, err = identity.ParseCA(v.Cert, v.Key)
	}
	if err != nil {
		panic(err)
	}
	fmt.Println("starting")
	if _, err := embedded.Start(v.Config); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	time.Sleep(time.Minute)
	os.Exit(0)
}

func victimCommand(t *testing.T, cfg embedded.Config) *exec.Cmd {
	t.Helper()
	v := victim{Config: cfg, Cert: cfg.PeerCA.CertificatePEM(), Key: cfg.PeerCA.KeyPEM()}
	v.Config.PeerCA, v.Config.Log = nil, nil
	spec, err := json.Marshal(v)
	check(t, err)
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), victimVariable+"="+string(spec))
	return cmd
}

func killDuringStart(t *testing.T, cfg embedded.Config, after time.Duration) {
	t.Helper()
	cmd := victimCommand(t, cfg)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
	time.Sleep(after)
	check(t, cmd.Process.Kill())
	wantError(t, cmd.Wait(), "killed")
}

func TestKilledFirstStart(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	start := time.Now()
	newCluster(t, 1)
	span := 2 * time.Since(start)
	delay := func() time.Duration { return time.Duration(random.Float64() * float64(span)) }
	for range *kills {
		t.Run("", func(t *testing.T) {
			c := newCluster(t, 0)
			founder, joiner := c.prepare(), c.prepare()
			killDuringStart(t, founder.cfg, delay())
			t.Log("the founder left data:", embedded.HasData(founder.cfg.Dir))
			c.start(founder)
			c.members = []*member{founder}
			put(t, founder.Etcd, "k", "v")

			c.admit(joiner)
			killDuringStart(t, joiner.cfg, delay())
			t.Log("the joiner left data:", embedded.HasData(joiner.cfg.Dir))
			if embedded.HasData(joiner.cfg.Dir) {
				joiner.cfg.Peers = nil
			}
			c.start(joiner)
			c.promote(joiner)
			wantValue(t, joiner.Etcd, "k", "v")
		})
	}
}

// A log is replayed differently before its first compaction in memory, after that, and after its first snapshot.
func TestALoneMemberRestartsWithALogOfAnyLength(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m, written := c.members[0], int64(0)
	for _, length := range []int64{20, 150, 500, 1200} {
		for ; written < length; written++ {
			_, err := m.Client.Put(patient(t), "key", "")
			check(t, err)
		}
		check(t, m.Close())
		c.start(m)
		check(t, m.WaitVoter(patient(t)))
		if got, err := m.Client.Get(patient(t), "key"); err != nil || got.Kvs[0].Version != written {
			t.Fatalf("after %d writes: %v, %v", written, got, err)
		}
	}
}

// This rests on the wording of etcd's log. It idles for the 30 s that etcd keeps its log.
func TestSendingASnapshotRationsWrites(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	founder := c.members[0]
	rations := founder.Backend.(*embedded.Member).RationsWrites
	putMany(t, founder, 450, "v")
	if rations() {
		t.Error("writes are rationed for no reason")
	}
	joiner := c.prepare()
	c.admit(joiner)
	c.start(joiner)
	testenv.Eventually(t, "the ration to begin", func() error { return expect(rations(), "the snapshot went unnoticed") })
	testenv.Eventually(t, "the ration to end", func() error { return expect(!rations(), "it goes on") })
}
