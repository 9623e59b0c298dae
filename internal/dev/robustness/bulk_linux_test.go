package robustness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// bulkSize is more than the server writes in one go.
const bulkSize = 600

// batch is a set of machines that is imported, labelled by a selector and on a stream, and pruned.
type batch struct {
	source string
	names  []string
}

func (b batch) selector() string { return purposeKey + "=" + b.source }

// bulkCall makes one call on a batch, and returns the names that the server has confirmed.
type bulkCall struct {
	name   string
	send   func(context.Context, curatorv1.ManagementServiceClient) (confirmed []string, err error)
	effect func(*curatorv1.Node) effect
}

// prepareBulk has the fault strike one of a batch's calls. The same call must then finish the job.
func (r *run) prepareBulk(random *rand.Rand, source string) job {
	b := batch{source: source}
	for i := range bulkSize {
		b.names = append(b.names, fmt.Sprint(source, "-", i))
	}
	calls, struck, via := []bulkCall{b.importCall(), b.labelCall(), b.streamCall(), b.pruneCall()}, random.IntN(4), pick(random, r.members)
	// A fault must come within the time that a call takes on this machine.
	took := 50 * time.Millisecond
	complete := func(calls []bulkCall) {
		for _, call := range calls {
			started := time.Now()
			r.background("the "+call.name+" of "+source, func() error {
				return r.retry(func(ctx context.Context) error {
					_, err := call.send(ctx, r.admin.Management())
					return err
				})
			})()
			took = time.Since(started) + time.Millisecond
			r.checkBulk(b, call, bulkResult{outcome: answered})
		}
	}
	complete(calls[:struck])

	var result bulkResult
	var await func()
	return job{
		launch: func() {
			await = r.background("the "+calls[struck].name+" of "+source, func() (err error) {
				ctx, cancel := context.WithTimeout(r.ctx, patience)
				defer cancel()
				result.confirmed, err = calls[struck].send(ctx, curatorv1.NewManagementServiceClient(via.conn))
				switch reason := client.Reason(err); {
				case err == nil:
					result.outcome = answered
				case reason == fault.NotServing, reason == fault.Overloaded:
					result.outcome = void
				case status.Code(err) == codes.Unavailable:
					result.outcome = unknown
				default:
					return err
				}
				return nil
			})
			sleep(r.ctx, upTo(random, took))
		},
		finish: func() {
			await()
			r.tally["bulk calls "+string(result.outcome)]++
			if changed := r.checkBulk(b, calls[struck], result); changed > 0 && changed < bulkSize {
				r.tally["bulk calls left half done"]++
			}
			complete(calls[struck:])
		},
	}
}

func (r *run) checkBulk(b batch, call bulkCall, result bulkResult) (changed int) {
	byName, effects := map[string]*curatorv1.Node{}, map[string]effect{}
	for _, n := range r.list(b.selector()) {
		byName[n.GetName()] = n
	}
	for _, name := range b.names {
		if effects[name] = call.effect(byName[name]); effects[name] == whole {
			changed++
		}
	}
	if err := result.check(effects); err != nil {
		r.must(fmt.Errorf("the %s of %s: %w", call.name, b.source, err))
	}
	return changed
}

func (b batch) importCall() bulkCall {
	req := &curatorv1.ImportMachinesRequest{Source: b.source}
	for _, name := range b.names {
		req.Machines = append(req.Machines, &curatorv1.ImportMachinesRequest_Machine{
			Name: name, ExternalId: name, Labels: []*curatorv1.Label{{Key: purposeKey, Value: b.source}},
		})
	}
	return bulkCall{"import", func(ctx context.Context, api curatorv1.ManagementServiceClient) ([]string, error) {
		_, err := api.ImportMachines(ctx, req)
		return nil, err
	}, func(n *curatorv1.Node) effect { return effectOf(n != nil, n.GetInstance().GetExternalId() != "") }}
}

func (b batch) labelCall() bulkCall {
	req := &curatorv1.SetLabelsBySelectorRequest{
		Nodes:  &curatorv1.SetLabelsBySelectorRequest_Selector{Selector: b.selector()},
		Upsert: []*curatorv1.Label{{Key: "first", Value: "set"}, {Key: "second", Value: "set"}},
	}
	return bulkCall{"labelling", func(ctx context.Context, api curatorv1.ManagementServiceClient) ([]string, error) {
		stream, err := api.SetLabelsBySelector(ctx, req)
		if err != nil {
			return nil, err
		}
		return readChanged(stream)
	}, func(n *curatorv1.Node) effect {
		labels := nodeview.Labels(n)
		return effectOf(labels["first"] != "", labels["second"] != "")
	}}
}

func readChanged(stream grpc.ServerStreamingClient[curatorv1.SetLabelsBySelectorResponse]) (changed []string, _ error) {
	for {
		progress, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return changed, nil
		} else if err != nil {
			return changed, err
		}
		changed = append(changed, progress.GetChanged()...)
	}
}

// streamCall sends every change before it reads an outcome.
func (b batch) streamCall() bulkCall {
	req := &curatorv1.ChangeNodesRequest{}
	for i, name := range b.names {
		both := []*curatorv1.Label{{Key: "third", Value: "set"}, {Key: "fourth", Value: "set"}}
		req.Changes = append(req.Changes, &curatorv1.ChangeNodesRequest_Change{
			Tag: uint64(i), Call: &curatorv1.ChangeNodesRequest_Change_SetNodeLabels{SetNodeLabels: &curatorv1.SetNodeLabelsRequest{Id: name, Upsert: both}},
		})
	}
	return bulkCall{"stream of changes", func(ctx context.Context, api curatorv1.ManagementServiceClient) (confirmed []string, _ error) {
		stream, err := api.ChangeNodes(ctx)
		if err != nil {
			return nil, err
		}
		_, _ = stream.Send(req), stream.CloseSend() // Recv has any error
		var failure error
		note := func(err error) {
			if reason := client.Reason(failure); failure == nil || reason == fault.NotServing || reason == fault.Overloaded {
				failure = err // since those two promise that nothing else has changed
			}
		}
		for {
			response, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return confirmed, failure
			} else if err != nil {
				note(err)
				return confirmed, failure
			}
			for _, o := range response.GetOutcomes() {
				if o.GetFailure() != nil {
					note(fault.FromFailure(o.GetFailure()))
				} else {
					confirmed = append(confirmed, b.names[o.GetTag()])
				}
			}
		}
	}, func(n *curatorv1.Node) effect {
		labels := nodeview.Labels(n)
		return effectOf(labels["third"] != "", labels["fourth"] != "")
	}}
}

func (b batch) pruneCall() bulkCall {
	return bulkCall{"pruning", func(ctx context.Context, api curatorv1.ManagementServiceClient) ([]string, error) {
		_, err := api.PruneMachines(ctx, &curatorv1.PruneMachinesRequest{Source: b.source, Ids: b.names})
		return nil, err
	}, func(n *curatorv1.Node) effect { return effectOf(n == nil || n.GetInstance().GetMissing(), n == nil) }}
}
