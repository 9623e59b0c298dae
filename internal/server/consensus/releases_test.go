package consensus_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
)

var smallQuotaFlag = fmt.Sprint("--quota-backend-bytes=", smallQuota)

const resumed = "writes resume"

// maintained connects with upkeep running, and returns the log.
func maintained(t *testing.T, cfg external.Config) (*consensus.Etcd, *testenv.Buffer) {
	log := new(testenv.Buffer)
	cfg.Maintain, cfg.Log = true, slog.New(slog.NewTextHandler(log, nil))
	e := consensustest.Connect(t, cfg)
	background(t, e.MaintainQuickly)
	return e, log
}

func awaitLog(t *testing.T, log *testenv.Buffer, text string) {
	t.Helper()
	testenv.Eventually(t, "the log to say "+text, func() error {
		return expect(strings.Contains(log.String(), text), "it says %q", log.String())
	})
}

// grpcOnly stands in front of an etcd as a proxy that passes on no metrics, and no maintenance calls unless asked to.
func grpcOnly(t *testing.T, cfg external.Config, maintenance bool) external.Config {
	client, server := consensustest.Connect(t, cfg).Client, grpc.NewServer()
	kv, _ := grpcproxy.NewKvProxy(client)
	pb.RegisterKVServer(server, kv)
	if maintenance {
		pb.RegisterMaintenanceServer(server, grpcproxy.NewMaintenanceProxy(client))
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	background(t, func(ctx context.Context) {
		context.AfterFunc(ctx, server.Stop)
		_ = server.Serve(listener)
	})
	return external.Config{Endpoints: []string{listener.Addr().String()}}
}

func TestAFullReleasedEtcd(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name    string
		release consensustest.Release
		quota   int64
	}{
		{"3.4", consensustest.Etcd34, smallQuota},
		{"3.4 without metrics", consensustest.Etcd34, 0},
		{"3.6", consensustest.Etcd36, smallQuota},
	} {
		start := func(t *testing.T) (*consensustest.Server, *consensus.Etcd, external.Config) {
			t.Parallel()
			server := tt.release.Start(t, smallQuotaFlag)
			cfg := server.Root
			if tt.quota == 0 {
				cfg = grpcOnly(t, cfg, true)
			}
			return server, consensustest.Connect(t, server.Root), cfg
		}
		t.Run(tt.name+"/old revisions", func(t *testing.T) {
			_, direct, cfg := start(t)
			fill(t, direct, 1)
			e, log := maintained(t, cfg)
			awaitLog(t, log, resumed)
			_, err := direct.Client.Put(patient(t), "k", bulk)
			check(t, err)
			awaitSmall(t, direct)
			testenv.Eventually(t, "the quota", func() error {
				replicas := e.Backend.Replicas(brief(t))
				return expect(len(replicas) == 1 && replicas[0].Quota == tt.quota, "got %+v, want %d", replicas, tt.quota)
			})
		})
		t.Run(tt.name+"/live data", func(t *testing.T) {
			server, direct, cfg := start(t)
			fill(t, direct, 1000)
			// Defragmenting packs pages more tightly, which alone can make room.
			server.Restart(t, fmt.Sprint("--quota-backend-bytes=", smallQuota/2))
			_, log := maintained(t, cfg)
			awaitLog(t, log, "--quota-backend-bytes")
			if strings.Contains(log.String(), resumed) {
				t.Errorf("writes cannot resume, but the log says:\n%s", log)
			}
			// The way out that the log names.
			server.Restart(t, fmt.Sprint("--quota-backend-bytes=", smallQuota*8))
			awaitLog(t, log, resumed)
			put(t, direct, "k", bulk)
		})
	}
}

func TestAUserLimitedToThePrefix(t *testing.T) {
	t.Parallel()
	for _, release := range []consensustest.Release{consensustest.Etcd34, consensustest.Etcd36} {
		t.Run(release.Version, func(t *testing.T) {
			t.Parallel()
			cfg := release.Start(t, smallQuotaFlag).LimitedUser(t)
			e := consensustest.Connect(t, cfg)
			_, err := e.Client.Get(patient(t), "outside")
			wantIs(t, err, rpctypes.ErrPermissionDenied)
			if release == consensustest.Etcd36 {
				_, err = e.DatabaseBytes(patient(t))
				wantIs(t, err, rpctypes.ErrPermissionDenied)
			}
			campaign(t, e, first).Resign()
			if alarms, err := e.Alarms(patient(t)); err != nil || len(alarms) > 0 {
				t.Fatalf("got alarms %v, %v", alarms, err)
			}
			fill(t, e, 1) // which waits to see the alarm

			_, log := maintained(t, cfg)
			awaitLog(t, log, "give the user the role root")
			if strings.Contains(log.String(), resumed) {
				t.Errorf("writes cannot resume, but the log says:\n%s", log)
			}
		})
	}
}

func TestAnEtcdThatRefusesAllMaintenanceCalls(t *testing.T) {
	t.Parallel()
	var log testenv.Buffer
	cfg := grpcOnly(t, consensustest.ExternalServer(t), false)
	cfg.Log = slog.New(slog.NewTextHandler(&log, nil))
	_, err := consensustest.Connect(t, cfg).Alarms(patient(t))
	check(t, err)
	awaitLog(t, &log, "lists no alarms")
}
