package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// The backup has the pages below 10 of epoch 1. Each page was written that many minutes after start.
var (
	start      = time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	ca, nextCA = identity.NewCA("ca"), identity.NewCA("next")
)

func minute(n uint64) time.Time { return start.Add(time.Duration(n) * time.Minute) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

var nodeNames = []string{"expected", "new", "up", "requested", "cleaning", "forced", "done", "replaced"}

// newBackup has the users a to d, the ticket t, and nodes whose ids are their names.
func newBackup(t *testing.T) *store.Snapshot {
	authority := func(ca *identity.CA) *storagev1.Authority {
		return &storagev1.Authority{Certificate: ca.CertificatePEM(), Key: ca.KeyPEM()}
	}
	s, err := store.ParseSnapshot([]*store.Record{
		{Key: "data/cluster", Value: wire.Marshal(&storagev1.Cluster{
			Id: "c", Format: 1, Epoch: 1, Config: &storagev1.Cluster_Config{}, Ca: authority(ca), Rotation: &storagev1.Rotation{NextCa: authority(nextCA)},
			Budgets: []*storagev1.Budget{{Name: "all", MaxWipes: &storagev1.Budget_Limit{Count: 5}, Window: int64(time.Hour)}},
		})},
		{Key: "data/head", Value: wire.Marshal(&storagev1.Head{HistoryNext: 10})},
		{Key: "history/0000000000000009", Value: wire.Marshal(&storagev1.HistoryPage{Time: minute(9).UnixNano()})},
	})
	must(t, err)
	for name, role := range map[string]storagev1.UserRole{"a": auth.Admin, "b": auth.Operator, "c": auth.Operator, "d": auth.Viewer} {
		records.Users.Add(s, &storagev1.User{Name: name, Role: role, Key: []byte(name)})
	}
	records.Tickets.Add(s, &storagev1.Ticket{Id: "t", MaxUses: 3, Uses: 1})
	store.Wipes.Add(s, &storagev1.Wipe{Id: fmt.Sprint("forced.", start.UnixNano())})
	for _, name := range nodeNames {
		n := node.New(name, start)
		n.Id, n.State, n.Key = name, node.Up, []byte(name)
		switch name {
		case "expected":
			n.State, n.Key = node.Expected, nil
		case "new":
			n.State = node.Pending
		case "forced":
			must(t, n.ForceDecommission("b", start))
		case "replaced":
			must(t, n.Replace("t"))
		case "requested", "cleaning", "done":
			must(t, n.RequestDecommission("b", start))
		}
		if name == "cleaning" || name == "done" {
			must(t, n.BeginDecommission())
		}
		if name == "done" {
			must(t, n.FinishCleanup(node.CleanupDone))
		}
		s.Nodes = append(s.Nodes, n)
	}
	return s
}

// line returns an event as the only one of its page.
func line(epoch, page uint64, e nodeview.Event) string {
	e.Kind, e.ClusterID, e.Time = "state", "c", minute(page).Format(time.RFC3339Nano)
	e.Position = nodeview.Position{Epoch: fmt.Sprintf("%016x", epoch), Log: "changes", Page: page, Last: true}
	text, _ := json.Marshal(e)
	return string(text) + "\n"
}

func revoke(page uint64, user string) string {
	return line(1, page, nodeview.Event{Users: []nodeview.UserChange{{Name: user, Action: "deleted"}}})
}

func move(page uint64, id, from, to, cleanup string) string {
	return line(1, page, nodeview.Event{Entry: nodeview.Entry{NodeID: id}, PreviousState: from, State: to, Cleanup: cleanup})
}

func rotate(step string, to *identity.CA) string {
	return line(1, 10, nodeview.Event{CARotation: &nodeview.RotationChange{Step: step, NextCA: fmt.Sprintf("%x", [32]byte(to.Fingerprint()))}})
}

func apply(t *testing.T, s *store.Snapshot, files ...string) (Result, error) {
	r := New(s)
	for _, file := range files {
		if err := r.Read(t.Context(), "FILE", strings.NewReader(file)); err != nil {
			return Result{}, err
		}
	}
	return r.Apply(minute(100))
}

func TestWhatFilesApplyAndWarnOf(t *testing.T) {
	const requested = "DECOMMISSION_REQUESTED"
	b, c, d := revoke(10, "b"), revoke(11, "c"), revoke(12, "d")
	inEpoch2 := func(text string) string { return strings.ReplaceAll(text, "0000000000000001", "0000000000000002") }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(b + c + d)
	must(t, err)
	force, cancel := move(10, "up", "UP", "DECOMMISSIONED", "UNCONFIRMED"), move(11, "up", "DECOMMISSIONED", "UP", "")
	const forcedOut = "node up: decommissioned and its key revoked, since it was forced out"
	const held = "node forced: held, since its forced decommission was cancelled"
	const all = "user b: revoked|user c: revoked|user d: revoked"
	for name, test := range map[string]struct {
		files []string
		// Each has parts between bars. A warning need only contain its part.
		applied, warnings string
	}{
		"whole":               {[]string{revoke(9, "a") + b + c + d}, all, ""},
		"repeats":             {[]string{b + c + b + c + d}, all, ""},
		"overlapping files":   {[]string{c + d, "", b + c}, all, ""},
		"backwards":           {[]string{d + c + b}, all, ""},
		"Windows":             {[]string{"\ufeff" + strings.ReplaceAll(b+"\n"+c+"\ufeff"+d, "\n", "\r\n")}, all, ""},
		"UTF-16":              {[]string{utf16}, all, ""},
		"no last newline":     {[]string{strings.TrimSpace(b + c + d)}, all, ""},
		"cut last line":       {[]string{b + c + d[:len(d)-9]}, "user b: revoked|user c: revoked", "1 line that could not be read whole, such as line 3"},
		"cut, then resumed":   {[]string{b + c[:70] + c + d}, all, "such as line 2"},
		"with stderr":         {[]string{b + "Connection lost\n" + c + d}, all, "such as line 2"},
		"gap at the start":    {[]string{c + d}, "user c: revoked|user d: revoked", "between 2026-03-02T09:09:00Z and 2026-03-02T09:11:00Z"},
		"gap in the middle":   {[]string{b + d}, "user b: revoked|user d: revoked", "between 2026-03-02T09:10:00Z and 2026-03-02T09:12:00Z"},
		"gap within a page":   {[]string{strings.Replace(b, `"last":true`, `"last":false`, 1) + c + d}, all, "a gap"},
		"gap before a backup": {[]string{revoke(2, "a") + revoke(7, "a") + b + c + d}, all, ""},
		"too old":             {[]string{revoke(9, "b")}, "", "No event is from after the backup"},
		"an earlier restore":  {[]string{inEpoch2(revoke(8, "a")) + b + c + d}, all, ""},
		"a later restore":     {[]string{b + inEpoch2(revoke(8, "a")+c+d)}, all, "span 1 restore"},
		"the last admin":      {[]string{revoke(10, "a")}, "user a: revoked", "curatord admin-config"},
		"filtered": {
			[]string{b + revoke(20, "x") + revoke(30, "x") + revoke(40, "x") + revoke(50, "x") + revoke(60, "x") + revoke(70, "x")},
			"user b: revoked", "a gap|a gap|a gap|a gap|a gap|6 gaps in all. A file that was saved with --kind",
		},

		"cancelled and requested again": {
			[]string{move(10, "requested", requested, "UP", "") + move(11, "requested", "UP", requested, "")},
			"node requested: decommission cancelled", "is not requested again",
		},
		"requested and cancelled": {[]string{move(10, "up", "UP", requested, "") + move(11, "up", requested, "UP", "")}, "", ""},
		"forced and cancelled":    {[]string{move(10, "forced", "DECOMMISSIONED", "UP", "")}, held, "so it is only held"},
		"forced":                  {[]string{force}, forcedOut, "will not clean up"},
		"forced by mistake":       {[]string{cancel + force}, "", ""},
		"begun":                   {[]string{move(10, "requested", requested, "DECOMMISSIONING", "")}, "", "may be partly wiped"},
		"done in the backup":      {[]string{move(10, "done", "", "", "ATTESTED")}, "node done: decommissioned and its key revoked, since its clean-up had finished", ""},
		"forced again under a slow clock": {
			[]string{force + cancel + strings.Replace(move(12, "up", "UP", "DECOMMISSIONED", "UNCONFIRMED"), "T09:12", "T09:10", 1)}, forcedOut, "will not clean up",
		},
		"forced, cancelled and requested": {
			[]string{move(10, "forced", "DECOMMISSIONED", "UP", "") + move(11, "forced", "UP", requested, "")}, held, "so it is only held",
		},
		"forced, cancelled and forced": {
			[]string{move(10, "forced", "DECOMMISSIONED", "UP", "") + move(11, "forced", "UP", "DECOMMISSIONED", "UNCONFIRMED")}, "", "",
		},
		"replaced by an older leader": {
			[]string{line(1, 10, nodeview.Event{Entry: nodeview.Entry{NodeID: "up", Changes: []nodeview.Change{{Kind: "key", OldValue: "ab"}}}})},
			"node up: key revoked", "node replace up",
		},
		"deleted while being replaced": {[]string{move(10, "replaced", "UP", "", "")}, "node replaced: deleted|ticket t: revoked", ""},

		"a whole rotation":      {[]string{rotate("finished", identity.NewCA("other"))}, "", "The CA was rotated after the backup, at 2026-03-02T09:10:00Z"},
		"half a rotation":       {[]string{rotate("move-clients", identity.NewCA("other"))}, "", "made a new CA after the backup"},
		"the backup's rotation": {[]string{rotate("finished", nextCA)}, "", "rotate-ca finish"},
		"that one aborted":      {[]string{rotate("aborted", nextCA)}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := apply(t, newBackup(t), test.files...)
			must(t, err)
			equal(t, test.applied, strings.Join(result.Applied, "|"))
			if want := strings.FieldsFunc(test.warnings, func(r rune) bool { return r == '|' }); !slices.EqualFunc(result.Warnings, want, strings.Contains) {
				t.Errorf("got the warnings %q, want %q", result.Warnings, want)
			}
		})
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	b := revoke(10, "b")
	var indented bytes.Buffer
	must(t, json.Indent(&indented, []byte(b), "", " "))
	for file, want := range map[string]string{
		b + strings.Replace(b, `"cluster_id":"c"`, `"cluster_id":"other"`, 1): `line 2 of FILE is from another cluster ("other")`,
		b + strings.Repeat("x", maxLineBytes+1):                               "line 2 of FILE is longer than 16 MiB",
		"2026-03-02T09:20:41Z  down  db-1 is down\n":                          "curatorctl events -o json",
		`{"time":"2026-03-02T09:20:41Z","actor":"user:a","changes":[]}`:       "curatorctl events -o json",
		strings.Replace(b, "T09", " 09", 1):                                   "line 1 (its time is not in RFC 3339)",
		indented.String():                                                     "one object a line",
		"\x1f\x8b\x08\x00":                                                    "unpack it first",
		"":                                                                    "there is no event",
	} {
		if _, err := apply(t, newBackup(t), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q: got %v, want %q", file, err, want)
		}
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func madeUpEvent(random *rand.Rand) nodeview.Event {
	states := []string{"", "NEW", "UP", "DECOMMISSION_REQUESTED", "DECOMMISSIONING", "DECOMMISSIONED"}
	e := nodeview.Event{
		Entry: nodeview.Entry{NodeID: pick(random, nodeNames...)}, PreviousState: pick(random, states...), State: pick(random, states...),
		Cleanup: pick(random, "", "", "", "UNCONFIRMED", "DONE", "ATTESTED"), RevokedKey: pick(random, "", "", "", "ab"),
		Tickets: []nodeview.TicketChange{{ID: pick(random, "t", "other"), Action: pick(random, "created", "changed"), Uses: pick[uint32](random, 0, 2, 99)}},
	}
	e.Users = []nodeview.UserChange{{Name: pick(random, "a", "b", "c", "d", "other"), Action: "changed", Rights: &nodeview.Rights{
		Role: pick(random, "viewer", "operator", "operator", "admin", "admin"), ExpireTime: pick(random, "", "", "2030-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "9999-01-01T00:00:00Z"),
	}}}
	return e
}

func TestNoFileGrantsAccessStartsAWipeOrClaimsOne(t *testing.T) {
	changes := 0
	for seed := range uint64(500) {
		random, before, after := rand.New(rand.NewPCG(seed, 1)), newBackup(t), newBackup(t)
		var lines []string
		for page := range uint64(1 + random.IntN(12)) {
			lines = append(lines, line(pick[uint64](random, 1, 2), 10+page, madeUpEvent(random)))
		}
		result, err := apply(t, after, lines...)
		must(t, err)
		changes += len(result.Applied)
		check := func(ok bool, what string) {
			t.Helper()
			if !ok {
				t.Fatalf("seed %d: %s after\n%s", seed, what, lines)
			}
		}
		for _, n := range after.Nodes {
			old := before.Nodes[slices.Index(nodeNames, n.Id)]
			n.Restore(minute(100))
			check(n.Key == nil || bytes.Equal(n.Key, old.Key), n.Name+" has another key")
			check(!n.Active() || old.Active(), n.Name+" is in service")
			check(!n.AwaitsCleanup() || old.AwaitsCleanup(), n.Name+" awaits a clean-up")
			check(!n.AwaitsCleanup() && !n.WipePending() || slices.Contains(n.Doubts(), nodeview.RestoredHold), n.Name+" is not held")
			check(slices.Contains([]storagev1.Cleanup{old.Decommission.GetCleanup(), node.CleanupUnconfirmed}, n.Decommission.GetCleanup()), n.Name+" claims a clean-up")
		}
		for _, u := range records.Users.All(after) {
			old := records.Users.Get(before, u.Name)
			check(old != nil && u.Role <= old.Role && u.ExpireTime >= 0, u.Name+" has gained rights")
		}
		for _, ticket := range records.Tickets.All(after) {
			check(ticket.Id == "t" && ticket.Uses >= 1 && ticket.Uses <= 3, "a ticket has gained uses")
		}
		check(store.Wipes.Get(after, store.Wipes.Names(before)[0]) != nil, "a wipe is refunded")

		random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		again, err := apply(t, newBackup(t), slices.Repeat(lines, 2)...)
		must(t, err)
		equal(t, result, again)
	}
	if changes < 500 {
		t.Errorf("the events made only %d changes", changes)
	}
}
