package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// Apply changes the backup, and enters each change in its history. It comes before [node.Node.Restore].
func (r *Replay) Apply(now time.Time) (Result, error) {
	if r.events == 0 {
		return Result{}, errors.New("there is no event in the files of --events; give those that have some, or leave the flag out")
	}
	policy, err := budget.ParsePolicy(r.backup.Cluster)
	if err != nil {
		return Result{}, err
	}
	r.warnOfRotations()
	r.warnOfGaps()
	narrowed := r.applyUsers()
	r.applyNodes(policy, now)
	r.applyTickets()
	r.applyCluster(policy, narrowed)
	return r.result, nil
}

// record enters a change in history, as the cluster's, and in the result.
func (r *Replay) record(effects store.Effects, format string, args ...any) {
	effects.Caller = store.TheCluster.Caller
	r.backup.Enter(history.Describe(effects)...)
	r.result.Applied = append(r.result.Applied, fmt.Sprintf(format, args...))
}

func (r *Replay) applyNodes(policy *budget.Policy, now time.Time) {
	slices.SortFunc(r.backup.Nodes, func(a, b *node.Node) int { return strings.Compare(a.Name, b.Name) })
	for i, before := range r.backup.Nodes {
		fate := r.nodes[before.Id]
		after, done := fate.apply(before, now)
		if advice := fate.advice(before, after); advice != "" {
			r.warnf("%s", advice)
		}
		if len(done) == 0 {
			continue
		}
		r.backup.Nodes[i] = after
		records.FollowNodeIn(r.backup, before.Id, after)
		if id := before.ReplacementTicket; id != "" && (after == nil || after.ReplacementTicket == "") {
			r.tickets[id] = nil
		}
		if wipe := fate.wipe(policy, before, after, now); wipe != nil && store.Wipes.Get(r.backup, wipe.Id) == nil {
			store.Wipes.Add(r.backup, wipe)
		}
		r.record(store.Effects{Nodes: []store.NodeEdit{{Before: before, After: after}}}, "node %s: %s", before.Name, strings.Join(done, "; "))
	}
	r.backup.Nodes = slices.DeleteFunc(r.backup.Nodes, func(n *node.Node) bool { return n == nil })
}

// apply returns what becomes of a node, which is nil for a deletion, and the words for what it did.
func (f *nodeFate) apply(before *node.Node, now time.Time) (n *node.Node, done []string) {
	if !f.deleted.IsZero() {
		return nil, []string{"deleted"}
	}
	if n = before.Clone(); n.HasRole(node.ConsensusMember) {
		return n, nil // every restore shuts the members out
	}
	if !f.cancelled.IsZero() && n.ReplayCancel() {
		done = append(done, "decommission cancelled")
	}
	switch {
	case !f.cleaned.IsZero():
		if n.ReplayRetirement(now); !n.Equal(before) {
			done = []string{"decommissioned and its key revoked, since its clean-up had finished"}
		}
	case f.forcesOut(before):
		n.ReplayRetirement(now)
		done = []string{"decommissioned and its key revoked, since it was forced out"}
	case !f.keyRevoked.IsZero() && n.Key != nil:
		if !n.ReplayRevocation() {
			return nil, []string{"deleted, since the key that it registered with was revoked"}
		}
		done = append(done, "key revoked")
	case f.cancelStands() && n.HoldCancelled():
		done = append(done, "held, since its forced decommission was cancelled")
	}
	return n, done
}

// forcesOut reports whether the events end with a forced decommission that the backup lacks.
func (f *nodeFate) forcesOut(before *node.Node) bool {
	return f.decisions.last().kind == forced && before.State != node.Decommissioned
}

// cancelStands reports whether a forced decommission in the backup was called off, and not forced again.
func (f *nodeFate) cancelStands() bool {
	return !f.cancelled.IsZero() && f.decisions.last().kind != forced
}

// wipe returns what a change counts against the budgets, as it did when it was first made. None is ever refunded.
func (f *nodeFate) wipe(policy *budget.Policy, before, after *node.Node, now time.Time) *budget.Wipe {
	times := []time.Time{f.deleted, f.cleaned, f.replaced}
	if f.forcesOut(before) {
		times = append(times, f.decisions.last().time)
	}
	at := slices.MaxFunc(times, time.Time.Compare)
	if at.IsZero() {
		return nil
	}
	if !f.cleaned.IsZero() && after != nil && after.Decommission != nil {
		after = after.Clone()
		after.Decommission.Begun = true // for the budgets, which must assume it, and not for the record
	}
	return policy.WipeOf(before, after, slices.MinFunc([]time.Time{at, now}, time.Time.Compare))
}

// advice says what is left for an operator to decide about a node, if anything.
func (f *nodeFate) advice(before, n *node.Node) string {
	var format string
	switch {
	case n == nil || n.Member != nil:
		return ""
	case !f.cleaned.IsZero():
		if n.Decommission.GetCleanup() != node.CleanupUnconfirmed {
			return ""
		}
		format = "The clean-up of %[1]s is recorded as unconfirmed, since an event is no proof. If you have its receipt, run curatorctl node attest %[1]s --note TEXT."
	case f.forcesOut(before):
		format = "%[1]s was forced out after the backup. No event may start a wipe, so its machine is shut out and will not clean up. " +
			"If you still want it wiped, do that by other means, and run curatorctl node attest %[1]s --note TEXT."
	case !f.begun.IsZero():
		format = "The clean-up of %[1]s began after the backup and is not known to have ended, so the machine may be partly wiped. Check it."
	case f.decisions.last().kind == requested && n.Decommission == nil:
		format = "The decommission of %[1]s was requested after the backup, and is not requested again. To repeat it, run curatorctl node decommission %[1]s."
	case f.cancelStands() && n.State == node.Decommissioned:
		format = "The forced decommission of %[1]s was cancelled. That would give it access again, so it is only held. " +
			"Run curatorctl node decommission --cancel %[1]s before you release any hold."
	case !f.keyRevoked.IsZero() && n.State == node.Up:
		format = "%[1]s has no key, since none is taken from an event. Give its machine a ticket from curatorctl node replace %[1]s."
	default:
		return ""
	}
	return fmt.Sprintf(format, n.Name)
}

func (r *Replay) applyTickets() {
	for _, before := range records.Tickets.All(r.backup) {
		after := r.tickets[before.Id]
		if after.GetMaxUses() != 0 {
			after.Uses = max(before.Uses, min(after.Uses, after.MaxUses))
		}
		effects := store.Effects{Records: []store.RecordEdit{records.Tickets.Edit(before.Id, before, after)}}
		switch {
		case after == nil:
			records.Tickets.Remove(r.backup, before.Id)
			r.record(effects, "ticket %s: revoked", before.Id)
		case after.Uses > before.Uses:
			r.record(effects, "ticket %s: %s", before.Id, effects.Records[0].After)
		}
		if after != nil {
			records.Tickets.Add(r.backup, after)
		}
	}
}

func (r *Replay) applyCluster(policy *budget.Policy, narrowed bool) {
	cluster := r.backup.Cluster
	change := func(edit func(), words string) {
		before := &store.Cluster{Cluster: proto.CloneOf(cluster), Policy: policy}
		edit()
		r.record(store.Effects{OldCluster: before, NewCluster: &store.Cluster{Cluster: cluster, Policy: policy}}, "%s", words)
	}
	removed := slices.DeleteFunc(slices.Clone(cluster.Config.GetBackupRecipients()), func(key string) bool { return slices.Contains(r.recipients, key) })
	if len(removed) > 0 {
		change(func() { cluster.Config.BackupRecipients = r.recipients }, "backup recipients: removed "+strings.Join(removed, ", "))
	}
	// An older leader would ignore the narrower rights.
	if narrowed && node.FeatureLevel(cluster.Format) < node.Scopes {
		change(func() { cluster.Format = uint32(node.Scopes) }, fmt.Sprintf("feature level: raised to %d, as an update of a user does", node.Scopes))
	}
}
