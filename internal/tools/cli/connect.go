package cli

import (
	"context"
	"errors"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/contexts"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// restartTime is how long a command waits for a server that is not running, in case it is just restarting.
	restartTime = 4 * time.Second
	// expiryWarning is how long before the end of their access users hear of it.
	expiryWarning = 7 * day
)

// findConfig gives one answer for the whole command, whatever context is chosen meanwhile.
func (e *env) findConfig() (_ contexts.Context, err error) {
	if e.found.Path == "" {
		e.found, err = contexts.Find(e.configFile, e.contextName)
	}
	return e.found, err
}

// dial makes the client, without waiting for the cluster.
func (e *env) dial(options ...client.Option) error {
	found, err := e.findConfig()
	if err != nil {
		return err
	}
	e.client, err = client.DialFile(found.Path, append(options, client.WithEndpoints(e.endpoints...))...)
	return err
}

// connect returns the client once a member has answered. The environment closes it. The first call must return
// before another is made.
//
// It gives up early only if nothing listens, and not even then if --timeout was given: that lets a script wait
// for a server that it has just started.
func (e *env) connect(ctx context.Context) (*client.Client, error) {
	if e.caller != nil {
		return e.client, nil
	}
	unreachable := make(chan error)
	err := e.dial(client.OnUnreachable(func(err error) {
		select {
		case unreachable <- err:
		default:
		}
	}))
	if err != nil {
		return nil, err
	}
	ctx, cancel := e.callContext(ctx)
	defer cancel()
	var caller *curatorv1.WhoAmIResponse
	answered := make(chan error, 1)
	go func() {
		var err error
		caller, err = e.client.WhoAmI(ctx)
		answered <- err
	}()
	defer e.endProgress()
	for start := time.Now(); ; {
		select {
		case err := <-answered:
			if err != nil {
				return nil, withCause(ctx, err)
			}
			e.caller = caller
			if end := caller.GetExpireTime(); end != nil && time.Until(end.AsTime()) < expiryWarning {
				e.notef("Warning: your access as %s expires at %s; ask an admin for a new config file.", caller.GetName(), when(end))
			}
			return e.client, nil
		case err := <-unreachable:
			late := time.Since(start) >= restartTime
			if errors.Is(err, client.ErrWrongCluster) || (errors.Is(err, client.ErrRefused) && late && !e.timeoutGiven) {
				return nil, err
			}
			if e.live || late {
				e.progressf("Waiting: %s", message(err))
			}
		}
	}
}

func (e *env) management(ctx context.Context) (curatorv1.ManagementServiceClient, error) {
	c, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	return curatorv1.NewManagementServiceClient(c.Streamed()), nil
}

// config reads the config file, as the client has left it.
func (e *env) config() (client.Config, error) {
	found, err := e.findConfig()
	if err != nil {
		return client.Config{}, err
	}
	return client.LoadConfig(found.Path)
}
