package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A Lease is the Kubernetes object through which replicas elect the one that acts.
type Lease struct {
	Namespace, Name string
	// Duration is how long the others wait for a leader that has gone silent.
	Duration time.Duration
}

// whileHeld runs work whenever this process holds the lease, until ctx ends.
func (l *Lease) whileHeld(ctx context.Context, kube kubernetes.Interface, logger *slog.Logger, work func(context.Context)) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name},
		Client:     kube.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()},
	}
	for ctx.Err() == nil {
		if err := l.term(ctx, lock, work); err != nil {
			return fmt.Errorf("elect a leader: %w", err)
		}
		if ctx.Err() == nil {
			logger.Warn("lost the lease; standing by", "lease", lock.Describe())
		}
	}
	return nil
}

// term waits for the lease, and runs work until the lease is lost or ctx ends.
func (l *Lease) term(ctx context.Context, lock resourcelock.Interface, work func(context.Context)) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            lock,
		LeaseDuration:   l.Duration,
		RenewDeadline:   l.Duration * 2 / 3,
		RetryPeriod:     l.Duration / 10,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	// The elector outlives ctx, so that it hands the lease on only after the work has stopped.
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(electing)
	}()
	select {
	case leading := <-elected:
		working, stop := context.WithCancel(ctx)
		context.AfterFunc(leading, stop)
		work(working)
		stop()
	case <-ctx.Done():
	}
	resign()
	<-resigned
	return nil
}
