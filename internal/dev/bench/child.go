package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"path/filepath"

	"github.com/nodecurator/nodecurator/internal/dev/bench/floor"
)

// ChildCommand is the first argument with which the benchmark runs [Options.Self].
const ChildCommand = "child"

const (
	childEtcd   = "etcd"
	childGRPC   = "grpc"
	childAgents = "agents"
)

// Child is the work of one of the benchmark's own processes.
func Child(ctx context.Context, kind, dir, argument string) error {
	switch kind {
	case childEtcd:
		return floor.ServeEtcd(ctx, filepath.Join(dir, "etcd"), argument)
	case childAgents:
		return hostAgents(ctx, dir, argument)
	case childGRPC:
		path := filepath.Join(dir, floorKeyFile)
		cert, err := tls.LoadX509KeyPair(path, path)
		if err != nil {
			return err
		}
		return floor.ServeGRPC(ctx, argument, &tls.Config{
			MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		}, answerWrites())
	}
	return fmt.Errorf("there is no child of the kind %q", kind)
}
