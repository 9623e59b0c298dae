package history

import (
	"context"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Feed reads history oldest first, and never passes over an entry without an error.
type Feed struct {
	store     *store.Store
	selection selection
	kinds     []string
	since     time.Time
	at        cursor
	// bound says that the reader must get every entry of a log from here on. One that starts at the oldest is not
	// bound until it has had a page, since the oldest may go at any moment.
	bound [len(store.Logs)]bool
	// seen is the journal at the last read.
	seen store.Journal
}

// NewFeed returns a feed at the position that a request asks for.
func NewFeed(ctx context.Context, s *store.Store, req *curatorv1.ListEventsRequest) (*Feed, error) {
	selector, err := node.ParseSelector(req.GetSelector())
	if err != nil {
		return nil, err
	}
	for _, kind := range req.GetKinds() {
		if err := nodeview.CheckEventKind(kind); err != nil {
			return nil, fault.Field("kinds", "%v", err)
		}
	}
	cluster, journal := s.Cluster(), s.Journal()
	f := &Feed{store: s, kinds: slices.Compact(slices.Sorted(slices.Values(req.GetKinds()))), at: cursor{cluster: cluster.Id, epoch: cluster.Epoch}}
	for l, extent := range journal {
		f.at.next[l].page, f.bound[l] = extent.First, req.GetOnlyNew() || req.GetCursor() != ""
		if req.GetOnlyNew() {
			f.at.next[l].page = extent.Next
		}
	}
	if req.GetCursor() != "" {
		if f.at, err = parseCursor(req.GetCursor(), cluster, journal); err != nil {
			return nil, err
		}
	}
	f.since = req.GetSince().AsTime()
	if req.GetSince() != nil && req.GetCursor() == "" && !req.GetOnlyNew() {
		if err := f.seek(ctx, journal); err != nil {
			return nil, err
		}
	}
	f.selection = selection{store: s, selector: selector, searched: f.at.next[store.ChangeLog].page}
	return f, f.skipTrimmed(journal)
}

// seek passes over the pages before since, so that a reader who resumes from the first cursor does not get them either.
func (f *Feed) seek(ctx context.Context, journal store.Journal) error {
	return walk(ctx, f.store, journal, false, func(p *page) (bool, error) {
		content, err := p.content()
		if err != nil || !time.Unix(0, content.Time).Before(f.since) {
			return false, err
		}
		f.at.next[p.log].page = p.number + 1
		return true, nil
	})
}

// Cursor returns the position after all that the feed has read.
func (f *Feed) Cursor() string { return f.at.String() }

// Wait returns once there may be more to read.
func (f *Feed) Wait(ctx context.Context) error { return f.store.WaitForJournal(ctx, f.seen) }

// Read calls emit with each event up to the present, until that returns false.
func (f *Feed) Read(ctx context.Context, emit func(*curatorv1.Event) bool) error {
	f.seen = f.store.Journal()
	unread, more := f.seen, true
	for l := range unread {
		unread[l].First = f.at.next[l].page
	}
	err := walk(ctx, f.store, unread, false, func(p *page) (_ bool, err error) {
		more, err = f.readPage(ctx, p, emit)
		return more, err
	})
	for _, l := range store.Logs {
		if err == nil && more {
			err = f.skipTo(l, unread[l].Next)
			f.bound[l] = true
		}
	}
	return err
}

func (f *Feed) skipTrimmed(journal store.Journal) error {
	for _, l := range store.Logs {
		if err := f.skipTo(l, journal[l].First); err != nil {
			return err
		}
	}
	return nil
}

// skipTo passes over the pages before one, which are gone, unless the reader would miss them.
func (f *Feed) skipTo(l store.Log, page uint64) error {
	if f.at.next[l].page >= page {
		return nil
	}
	inLog := func(kind string) bool {
		return slices.Contains([]string{store.HealthKind, "down", "up", "reboot"}, kind) == (l == store.HealthLog)
	}
	if f.bound[l] && (len(f.kinds) == 0 || slices.ContainsFunc(f.kinds, inLog)) {
		return errTrimmed(l)
	}
	f.at.next[l] = position{page: page}
	return nil
}

func (f *Feed) readPage(ctx context.Context, p *page, emit func(*curatorv1.Event) bool) (more bool, _ error) {
	content, err := p.content()
	if err != nil {
		return false, err
	}
	if err := f.skipTo(p.log, p.number); err != nil {
		return false, err
	}
	next, at := &f.at.next[p.log], time.Unix(0, content.Time)
	f.bound[p.log] = true
	for i := next.index; i < len(content.Entries); i++ {
		entry, last := content.Entries[i], i == len(content.Entries)-1
		wanted := !at.Before(f.since) && f.hasKind(entry)
		if wanted {
			if wanted, err = f.selection.has(ctx, entry); err != nil {
				return false, err
			}
		}
		if next.index++; last {
			*next = position{page: p.number + 1}
		}
		if !wanted {
			continue
		}
		event := eventOf(at, entry)
		event.ClusterId, event.Cursor = f.at.cluster, f.Cursor()
		event.Position = &curatorv1.Event_Position{Epoch: f.at.epoch, Health: p.log == store.HealthLog, Page: p.number, Index: uint32(i), Last: last}
		if !emit(event) {
			return false, nil
		}
	}
	*next = position{page: p.number + 1}
	return true, nil
}

func (f *Feed) hasKind(e *Entry) bool {
	return len(f.kinds) == 0 || slices.Contains(f.kinds, kindOf(e)) ||
		slices.ContainsFunc(e.Changes, func(c *node.Change) bool { return slices.Contains(f.kinds, c.Kind) })
}

func kindOf(e *Entry) string {
	if len(e.Changes) == 0 {
		return ""
	}
	switch c := e.Changes[0]; {
	case c.Kind == store.HealthKind:
		return c.NewValue
	case c.Kind == "state" && c.OldValue == "":
		return "create"
	case c.Kind == "state" && c.NewValue == "":
		return "delete"
	default:
		return c.Kind
	}
}

// eventOf takes the typed fields from the kinds and keys of the changes and the names of states, which every release
// has written alike.
func eventOf(at time.Time, e *Entry) *curatorv1.Event {
	event := &curatorv1.Event{Kind: kindOf(e), Entry: Proto(at, e), RevokedKey: e.RevokedKey, RemovedBackupRecipients: e.RemovedBackupRecipients}
	if r := e.CaRotation; r != nil {
		event.CaRotation = &curatorv1.Event_RotationChange{Step: curatorv1.RotationStep(r.Step), Ca: r.Ca, NextCa: r.NextCa}
	}
	state := func(name string) curatorv1.NodeState {
		return curatorv1.NodeState(curatorv1.NodeState_value["NODE_STATE_"+name])
	}
	for _, c := range e.Changes {
		switch c.Kind {
		case "state":
			event.PreviousState, event.State = state(c.OldValue), state(c.NewValue)
		case "user":
			event.Users = append(event.Users, &curatorv1.Event_UserChange{Name: c.Key, Action: actionOf(c), Updated: updatedUser(e, c.Key)})
		case "ticket":
			event.Tickets = append(event.Tickets, &curatorv1.Event_TicketChange{Id: c.Key, Action: actionOf(c), Uses: e.TicketUses})
		}
	}
	return event
}

func updatedUser(e *Entry, name string) *curatorv1.User {
	for _, u := range e.UpdatedUsers {
		if u.Name == name {
			return &curatorv1.User{Name: u.Name, Role: curatorv1.UserRole(u.Role), ExpireTime: node.Timestamp(u.ExpireTime), Scope: node.ScopeProto(u.Scope)}
		}
	}
	return nil
}

func actionOf(c *storagev1.HistoryPage_Change) curatorv1.Event_Action {
	switch {
	case c.OldValue == "":
		return curatorv1.Event_ACTION_CREATED
	case c.NewValue == "":
		return curatorv1.Event_ACTION_DELETED
	}
	return curatorv1.Event_ACTION_CHANGED
}
