// Package history records who changed what, lists it, and keeps it within the cluster's bounds. The store commits the
// entries with the change that they describe.
package history

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Entry is what one caller did to one record.
type Entry = storagev1.HistoryPage_Entry

// Describe returns the entries for one change.
func Describe(e store.Effects) (entries []*Entry) {
	for _, edit := range e.Nodes {
		changes := append(node.Diff(edit.Before, edit.After), edit.Notes...)
		if len(changes) == 0 {
			continue
		}
		n := cmp.Or(edit.After, edit.Before)
		entry := &Entry{Actor: actor(e.Caller), NodeId: n.Id, NodeName: n.Name, Changes: changes}
		if now := cleanupOf(edit.After); now != cleanupOf(edit.Before) {
			entry.Cleanup = now
		}
		if old := edit.Before; old != nil && (edit.After == nil || edit.After.Fingerprint() != old.Fingerprint()) {
			entry.RevokedKey = old.Key
		}
		entries = append(entries, entry)
	}

	userEntries, records := describeUsers(e)
	var others node.Changes
	for _, r := range records {
		others.Add(r.Kind, r.Name, r.Before, r.After)
	}
	var rotation *storagev1.HistoryPage_RotationChange
	if e.NewCluster != nil {
		rotation = describeRotation(&others, e.OldCluster, e.NewCluster)
		describeCluster(&others, e.OldCluster, e.NewCluster)
	}
	if len(others) > 0 {
		// A ticket that was used or made for a node belongs in that node's history.
		if len(entries) != 1 {
			entries = append(entries, &Entry{Actor: actor(e.Caller)})
		}
		entry := entries[len(entries)-1]
		entry.Changes, entry.CaRotation = append(entry.Changes, others...), rotation
		addTypedFields(entry, records)
		if e.NewCluster != nil {
			entry.RemovedBackupRecipients = slices.DeleteFunc(slices.Clone(e.OldCluster.Config.GetBackupRecipients()), func(key string) bool {
				return slices.Contains(e.NewCluster.Config.GetBackupRecipients(), key)
			})
		}
	}
	entries = append(userEntries, entries...)
	for _, edit := range e.Nodes {
		if rebooted(edit) {
			entries = append(entries, healthEntry(edit.After, "reboot", nil))
		}
	}
	return entries
}

// describeUsers gives each user of a cascade an entry, since an entry has room for one revoked key. It returns the
// other records too.
func describeUsers(e store.Effects) (entries []*Entry, rest []store.RecordEdit) {
	if len(e.Records) < 2 {
		return nil, e.Records
	}
	for _, r := range slices.SortedFunc(slices.Values(e.Records), func(a, b store.RecordEdit) int { return strings.Compare(a.Name, b.Name) }) {
		if _, isUser := r.Old.(*storagev1.User); !isUser || r.New != nil {
			rest = append(rest, r)
			continue
		}
		entry := &Entry{Actor: actor(e.Caller), Changes: node.Changes{{Kind: r.Kind, Key: r.Name, OldValue: r.Before}}}
		addTypedFields(entry, []store.RecordEdit{r})
		entries = append(entries, entry)
	}
	return entries, rest
}

func addTypedFields(entry *Entry, records []store.RecordEdit) {
	for _, r := range records {
		switch old := r.Old.(type) {
		case *storagev1.User:
			if next, _ := r.New.(*storagev1.User); !bytes.Equal(old.Key, next.GetKey()) {
				entry.RevokedKey = old.Key
			} else if r.Before != r.After {
				entry.UpdatedUsers = append(entry.UpdatedUsers, next)
			}
			if r.New == nil {
				entry.RevokedUserSince = admission.UserSince(old)
			}
		case *storagev1.Ticket:
			if next, _ := r.New.(*storagev1.Ticket); next.GetUses() > old.Uses {
				entry.TicketUses = next.Uses
			}
		}
	}
}

// BackupTaken returns the entry for a backup that a caller is handed. A plain one has no recipients.
func BackupTaken(caller admission.Caller, recipients []string) *Entry {
	changes := node.Changes{{Kind: "backup", NewValue: "taken"}}
	changes.Add("backup", "recipients", "", strings.Join(recipients, ","))
	return &Entry{Actor: actor(caller), Changes: changes}
}

// ClusterEvent returns the entry for something that happened to a whole cluster, such as "restored".
func ClusterEvent(cluster, event string) *Entry {
	return &Entry{Actor: actor(store.TheCluster.Caller), Changes: node.Changes{{Kind: "cluster", Key: cluster, NewValue: event}}}
}

func actor(c admission.Caller) string {
	switch c.Kind {
	case admission.User:
		return "user:" + c.Name
	case admission.Node, admission.Enrolling:
		return "node:" + c.Name
	default:
		return "cluster"
	}
}

func cleanupOf(n *node.Node) storagev1.Cleanup {
	if n == nil {
		return storagev1.Cleanup_CLEANUP_UNSPECIFIED
	}
	return n.Decommission.GetCleanup()
}

func describeCluster(changes *node.Changes, before, after *store.Cluster) {
	old, next := before.Config, after.Config
	duration := func(ns int64) string { return time.Duration(ns).String() }
	changes.Add("config", "networks", strings.Join(old.Networks, ","), strings.Join(next.Networks, ","))
	changes.Add("config", "heartbeat_interval", duration(old.HeartbeatInterval), duration(next.HeartbeatInterval))
	changes.Add("config", "heartbeat_timeout", duration(old.HeartbeatTimeout), duration(next.HeartbeatTimeout))
	changes.Add("config", "history_max_age", duration(old.HistoryMaxAge), duration(next.HistoryMaxAge))
	changes.Add("config", "history_max_bytes", strconv.FormatInt(old.HistoryMaxBytes, 10), strconv.FormatInt(next.HistoryMaxBytes, 10))
	changes.Add("config", "protect_members", strconv.FormatBool(old.ProtectMembers), strconv.FormatBool(next.ProtectMembers))
	changes.Add("config", "require_cleanup", strconv.FormatBool(old.RequireCleanup), strconv.FormatBool(next.RequireCleanup))
	changes.Add("config", "backup_recipients", strings.Join(old.BackupRecipients, ","), strings.Join(next.BackupRecipients, ","))
	changes.Add("cluster", "freeze", before.Freeze.GetReason(), after.Freeze.GetReason())
	names := map[string]bool{}
	for _, b := range slices.Concat(before.Budgets, after.Budgets) {
		names[b.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		changes.Add("budget", name, nodeview.BudgetFlags(before.Policy.BudgetProto(name)), nodeview.BudgetFlags(after.Policy.BudgetProto(name)))
	}
	changes.Add("config", "feature_level", fmt.Sprint(before.FeatureLevel()), fmt.Sprint(after.FeatureLevel()))
}
