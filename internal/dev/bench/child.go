package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/nodecurator/nodecurator/internal/dev/bench/floor"
)

// ChildCommand is the first argument with which the benchmark runs [Options.Self].
const ChildCommand = "child"

const (
	childEtcd   = "etcd"
	childGRPC   = "grpc"
	childAgents = "agents"
	// childCrowd is one of very many hosts of agents. Real agents would not take the members' cores or memory, so it runs
	// at a low priority, and collects garbage as usual. At the lowest, it would not run for seconds on end.
	childCrowd = "crowd"
)

// Child is the work of one of the benchmark's own processes.
func Child(ctx context.Context, kind, dir, argument string) error {
	switch kind {
	case childEtcd:
		return floor.ServeEtcd(ctx, filepath.Join(dir, "etcd"), argument)
	case childCrowd:
		const niceness = 10
		if err := unix.Setpriority(unix.PRIO_PGRP, 0, niceness); err != nil { // the group has all its threads, and nothing else
			return err
		}
		return hostAgents(ctx, dir, argument)
	case childAgents:
		spareCollector() // an agent with a process of its own would hardly ever collect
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
