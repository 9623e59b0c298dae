package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/tools/inventory"
	"github.com/nodecurator/nodecurator/internal/tools/inventory/listing"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// repeat runs until it is stopped or loses its access. Any other failure costs one sync.
func (r *inventoryRun) repeat(ctx context.Context) error {
	if _, err := r.connect(ctx); err != nil {
		return err
	}
	ticker := time.NewTicker(time.Duration(r.every))
	defer ticker.Stop()
	var err error
	for ctx.Err() == nil {
		outcome := r.once(ctx)
		r.endProgress()
		if code := status.Code(outcome); code == codes.Unauthenticated || code == codes.PermissionDenied || r.stdout.err != nil {
			return outcome
		}
		if ctx.Err() != nil {
			break
		}
		if err = outcome; err != nil {
			fmt.Fprintf(r.stderr, "Error: %s\nTrying again every %s.\n", message(err), r.every.String())
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	if err != nil && errors.Is(context.Cause(ctx), errTimedOut) {
		return fmt.Errorf("%w, and the last sync failed", context.Cause(ctx))
	}
	return nil
}

func (r *inventoryRun) once(ctx context.Context) error {
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	r.tickf("reading the listing")
	l, err := r.load(ctx)
	if err != nil {
		return r.untouched(err)
	}
	if warnings := inventory.WarningLines(l.Warnings); !slices.Equal(warnings, r.lastWarnings) {
		for _, line := range warnings {
			r.notef("Warning: %s", line)
		}
		r.lastWarnings = warnings
	}
	r.tickf("comparing %s with the cluster", count(len(l.Machines), "machine"))
	job, err := inventory.Prepare(ctx, inventoryCluster{r.env, c}, l, r.job)
	if err != nil {
		return r.untouched(err)
	}
	if !r.apply {
		plan, err := job.Plan(ctx)
		if err != nil {
			return err
		}
		return errors.Join(r.print(plan), job.Refusal())
	}
	if err := job.Refusal(); err != nil {
		return r.untouched(err)
	}
	asks := job.Deletions() > 0 && !r.yes
	if asks {
		if err := r.ask(ctx, job); err != nil {
			return err
		}
	}
	report, err := job.Apply(ctx)
	r.endProgress()
	switch code := status.Code(err); {
	case err != nil && report.Summary.Changes() == 0 && (code == codes.PermissionDenied || code == codes.Unauthenticated):
		return err
	case err != nil:
		return inventoryError{err, fmt.Sprintf("The apply stopped after changing at least %s; run it again to finish.", count(report.Summary.Changes(), "node"))}
	case asks && !r.json:
		r.resultf("%s", report.Outcome())
		return nil
	}
	return r.print(report)
}

// untouched adds to an error that came before the first write.
func (r *inventoryRun) untouched(err error) error {
	if !r.apply {
		return err
	}
	return inventoryError{err, "Nothing was changed."}
}

// inventoryError is a failure with what it means for the cluster.
type inventoryError struct {
	cause  error
	effect string
}

func (e inventoryError) Error() string { return message(e.cause) + "\n" + e.effect }
func (e inventoryError) Unwrap() error { return e.cause }

func (r *inventoryRun) load(ctx context.Context) (*listing.Listing, error) {
	if r.file == "" {
		ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(r.execTimeout),
			fmt.Errorf("it was still running after %s; see --exec-timeout", r.execTimeout.String()))
		defer cancel()
		return listing.ReadCommand(ctx, r.command, r.read)
	}
	if r.file == "-" {
		return listing.Read(ctx, r.stdin, r.read)
	}
	return listing.ReadFile(ctx, r.file, r.read)
}

// ask shows the plan and asks before nodes are deleted. The job then prunes those same ids.
func (r *inventoryRun) ask(ctx context.Context, job *inventory.Job) error {
	plan, err := job.Plan(ctx)
	if err != nil {
		return r.untouched(err)
	}
	r.endProgress()
	if err := plan.WriteDiff(r.stderr); err != nil {
		return err
	}
	return r.confirm(ctx, fmt.Sprintf("Apply this, and delete %s?", count(job.Deletions(), "node")))
}

func (r *inventoryRun) print(report *inventory.Report) error {
	r.endProgress()
	switch {
	case r.json && r.every > 0:
		return json.NewEncoder(r.stdout).Encode(report)
	case r.json:
		return writeJSON(r.stdout, report)
	case r.every == 0:
		return report.WriteDiff(r.stdout)
	}
	var diff strings.Builder
	if err := report.WriteDiff(&diff); err != nil || diff.String() == r.lastDiff && (report.DryRun || report.Summary.Changes() == 0) {
		return err
	}
	r.lastDiff = diff.String()
	_, err := fmt.Fprintf(r.stdout, "%s\n%s", time.Now().UTC().Format(time.RFC3339), r.lastDiff)
	return err
}

func (r *inventoryRun) progressBar(done, total int) {
	const width = 30
	r.tickf("[%-*s] %d of %d machines", width, strings.Repeat("=", width*done/total), done, total)
}

// inventoryCluster puts each call of an import under the time limit.
type inventoryCluster struct {
	e *env
	c *client.Client
}

func (i inventoryCluster) ListNodes(ctx context.Context, req *curatorv1.ListNodesRequest) ([]*curatorv1.Node, error) {
	return i.e.listNodes(ctx, req)
}

func (i inventoryCluster) ImportMachines(ctx context.Context, req *curatorv1.ImportMachinesRequest) (*curatorv1.ImportMachinesResponse, error) {
	return call(ctx, i.e, i.c.Management().ImportMachines, req)
}

func (i inventoryCluster) PruneMachines(ctx context.Context, req *curatorv1.PruneMachinesRequest) (*curatorv1.PruneMachinesResponse, error) {
	return call(ctx, i.e, i.c.Management().PruneMachines, req)
}
