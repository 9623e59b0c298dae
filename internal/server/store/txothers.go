package store

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

var errKeyTaken = fault.New(fault.Taken, "that key belongs to another node or user; make a new one")

func lookUp[R any](batch, mirror map[string]*R, key string) *R {
	if r, changed := batch[key]; changed {
		return r
	}
	return mirror[key]
}

func stage[R any](staged *map[string]*R, key string, r *R) {
	if *staged == nil {
		*staged = map[string]*R{}
	}
	(*staged)[key] = r
}

// Ticket returns the ticket with that id, or nil. It must not be changed.
func (tx *Tx) Ticket(id string) *storagev1.Ticket {
	return lookUp(tx.batch.tickets, tx.mirror.tickets, id)
}

// PutTicket stores a ticket.
func (tx *Tx) PutTicket(t *storagev1.Ticket) { stage(&tx.tickets, t.Id, t) }

// DeleteTicket removes a ticket, if it exists.
func (tx *Tx) DeleteTicket(id string) { stage(&tx.tickets, id, nil) }

// Users returns the users by name. They must not be changed.
func (tx *Tx) Users() map[string]*storagev1.User {
	users := maps.Clone(tx.mirror.users)
	for name, u := range tx.batch.users {
		setOrDelete(users, name, u)
	}
	return users
}

// PutUser stores a user, whose key must be nobody else's.
func (tx *Tx) PutUser(u *storagev1.User) error {
	if own := lookUp(tx.batch.users, tx.mirror.users, u.Name); tx.KeyKnown(userKey(u)) && !bytes.Equal(own.GetKey(), u.Key) {
		return errKeyTaken
	}
	stage(&tx.users, u.Name, u)
	return nil
}

// DeleteUser removes a user, if there is one of that name.
func (tx *Tx) DeleteUser(name string) { stage(&tx.users, name, nil) }

// KeyKnown reports whether a user or a node has that key.
func (tx *Tx) KeyKnown(key identity.Fingerprint) bool {
	if u := tx.mirror.userKeys[key]; u != nil {
		if _, changed := tx.batch.users[u.Name]; !changed {
			return true
		}
	}
	for _, u := range tx.batch.users {
		if u != nil && userKey(u) == key {
			return true
		}
	}
	return tx.NodeByKey(key) != nil
}

// Configure replaces the cluster's settings with ones that [CompleteConfig] has passed.
func (tx *Tx) Configure(config *storagev1.Cluster_Config) error {
	if proto.Equal(config, tx.latestCluster().Config) {
		return nil
	}
	return tx.updateCluster(func(record *storagev1.Cluster) { record.Config = config })
}

// latestCluster is [Tx.Cluster] with what this change has done to it.
func (tx *Tx) latestCluster() *Cluster { return cmp.Or(tx.cluster, tx.Cluster()) }

func (tx *Tx) updateCluster(change func(*storagev1.Cluster)) (err error) {
	record := proto.CloneOf(tx.latestCluster().Cluster)
	change(record)
	tx.cluster, err = parseCluster(record)
	return err
}

// finishOthers encodes all that is not a node, and returns its history.
func (tx *Tx) finishOthers() (changes node.Changes) {
	for id, t := range tx.tickets {
		if old := tx.Ticket(id); !proto.Equal(old, t) {
			tx.put(ticketKeys+id, t)
			changes.Add("ticket", id, describeTicket(old), describeTicket(t))
		}
	}
	for name, u := range tx.users {
		if old := lookUp(tx.batch.users, tx.mirror.users, name); !proto.Equal(old, u) {
			tx.put(userKeys+name, u)
			changes.Add("user", name, describeUser(old), describeUser(u))
		}
	}
	if tx.cluster != nil {
		tx.put(clusterKey, tx.cluster.Cluster)
		old, next := tx.Cluster().Config, tx.cluster.Config
		duration := func(ns int64) string { return time.Duration(ns).String() }
		changes.Add("config", "networks", strings.Join(old.Networks, ","), strings.Join(next.Networks, ","))
		changes.Add("config", "heartbeat_interval", duration(old.HeartbeatInterval), duration(next.HeartbeatInterval))
		changes.Add("config", "heartbeat_timeout", duration(old.HeartbeatTimeout), duration(next.HeartbeatTimeout))
		changes.Add("config", "history_max_age", duration(old.HistoryMaxAge), duration(next.HistoryMaxAge))
		changes.Add("config", "history_max_bytes", strconv.FormatInt(old.HistoryMaxBytes, 10), strconv.FormatInt(next.HistoryMaxBytes, 10))
	}
	return changes
}

func describeTicket(t *storagev1.Ticket) string {
	if t == nil {
		return ""
	}
	if t.ReplacesNodeId != "" {
		return "replacement"
	}
	text := fmt.Sprintf("used %d", t.Uses)
	if t.MaxUses != 0 {
		text += fmt.Sprintf(" of %d", t.MaxUses)
	}
	if t.AutoApprove {
		text += ", auto-approve"
	}
	for _, r := range t.Roles {
		text += ", " + node.RoleName(r)
	}
	return text
}

func describeUser(u *storagev1.User) string {
	if u == nil {
		return ""
	}
	text := fmt.Sprintf("%s, key %s", node.UserRoleName(u.Role), node.ShortKey(u.Key))
	if u.ExpireTime != 0 {
		text += ", until " + time.Unix(0, u.ExpireTime).UTC().Format(time.RFC3339)
	}
	return text
}
