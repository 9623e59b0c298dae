package history

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// ReadLineage finds out from history who made each user and each ticket. With an error it returns what it has found.
func ReadLineage(ctx context.Context, s *store.Store) (records.Lineage, error) {
	r := newLineageReader(records.Users.All(s))
	// A change starts with its kind, as field 1.
	user, ticket := []byte("\x0a\x04user"), []byte("\x0a\x06ticket")
	err := walk(ctx, s, store.Journal{store.ChangeLog: s.Journal()[store.ChangeLog]}, true, func(p *page) (bool, error) {
		if !bytes.Contains(p.encoded, user) && !bytes.Contains(p.encoded, ticket) {
			return true, nil
		}
		content, err := p.content()
		for _, e := range slices.Backward(content.GetEntries()) {
			r.read(content.Time, e)
		}
		return true, err
	})
	return r.Lineage, err
}

// lineageReader goes back through history, newest entry first.
type lineageReader struct {
	records.Lineage
	// holders has who had each name at the entry that is next.
	holders map[string]records.UserID
}

func newLineageReader(users []*storagev1.User) *lineageReader {
	r := &lineageReader{holders: map[string]records.UserID{}}
	r.UserMakers, r.TicketMakers, r.LastRevoked = map[records.UserID]records.UserID{}, map[string]records.UserID{}, map[string]records.UserID{}
	for _, u := range users {
		r.holders[u.Name] = records.IDOf(u)
	}
	return r
}

func (r *lineageReader) read(at int64, e *Entry) {
	var actor records.UserID
	if name, isUser := strings.CutPrefix(e.Actor, "user:"); isUser {
		actor = r.holders[name]
	}
	for _, c := range e.Changes {
		switch {
		case c.Kind == "ticket" && c.OldValue == "":
			r.TicketMakers[c.Key] = actor
		case c.Kind != "user":
		case c.NewValue == "":
			// An older leader does not say since when, so the user gets an id that no record has.
			id := records.UserID{Name: c.Key, Since: cmp.Or(e.RevokedUserSince, -at)}
			r.holders[c.Key], r.LastRevoked[c.Key] = id, cmp.Or(r.LastRevoked[c.Key], id)
		case !slices.ContainsFunc(e.UpdatedUsers, func(u *storagev1.User) bool { return u.Name == c.Key }):
			r.readNewKey(c.Key, c.OldValue == "", actor)
		}
	}
}

// readNewKey takes whoever gave a user their last key for the maker, as the record does.
func (r *lineageReader) readNewKey(name string, added bool, actor records.UserID) {
	id, known := r.holders[name]
	if _, told := r.UserMakers[id]; known && !told {
		r.UserMakers[id] = actor
	}
	if added {
		delete(r.holders, name)
	}
}
