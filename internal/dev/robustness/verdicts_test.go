package robustness

import (
	"errors"
	"path/filepath"
	"testing"
	"testing/fstest"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// verdicts has what a checker said and what it should have, by the name of the case.
type verdicts map[string]struct{ got, want error }

func (v verdicts) check(t *testing.T) {
	t.Helper()
	for name, c := range v {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestJournalChecker(t *testing.T) {
	judge := func(events ...event) error {
		j := journal(filepath.Join(t.TempDir(), "journal"))
		for _, e := range events {
			if err := j.note(e); err != nil {
				return err
			}
		}
		events, err := j.read()
		return errors.Join(err, checkJournal(events))
	}
	verdicts{
		"a clean-up":                     {judge(requesting, hookBegan, hookSucceeded, recorded, agentDone), nil},
		"a hook fails, and is cut short": {judge(requesting, hookBegan, hookBegan, hookSucceeded, hookBegan, hookSucceeded, agentDone, recorded), nil},
		"a hold is released":             {judge(onHold, requesting, releasing, hookBegan, hookSucceeded, recorded, agentDone), nil},
		"a cancel":                       {judge(onHold, requesting, cancelled, releasing), nil},

		"nobody asked":                  {judge(hookBegan), errWrongWipe},
		"a hook runs after a cancel":    {judge(requesting, cancelled, hookBegan), errWrongWipe},
		"a cancel succeeds too late":    {judge(requesting, hookBegan, cancelled), errWrongWipe},
		"a hook runs despite a hold":    {judge(onHold, requesting, hookBegan), errWrongWipe},
		"a hook runs after it is done":  {judge(requesting, hookBegan, hookSucceeded, recorded, hookBegan), errWrongWipe},
		"done without a hook":           {judge(requesting, recorded), errFalseDone},
		"done while the hook runs":      {judge(requesting, hookBegan, recorded, hookSucceeded), errFalseDone},
		"the agent gives up":            {judge(requesting, hookBegan, agentDone), errFalseDone},
		"a request is never carried on": {judge(requesting), errUnfinished},
		"a success is never recorded":   {judge(requesting, hookBegan, hookSucceeded, agentDone), errUnfinished},
		"the agent never exits":         {judge(requesting, hookBegan, hookSucceeded, recorded), errUnfinished},
	}.check(t)
}

func TestKeyChecker(t *testing.T) {
	note := &fstest.MapFile{Data: []byte(`{"decommissioned": true}`)}
	verdicts{
		"only a note is left": {checkNoKeys(fstest.MapFS{"state.json": note}), nil},
		"a stray copy":        {checkNoKeys(fstest.MapFS{"state.json": note, ".state.json.tmp": {Data: identity.NewKey().PEM()}}), errKeyKept},
	}.check(t)
}

func TestBulkChecker(t *testing.T) {
	judge := func(o outcome, a, b effect, confirmed ...string) error {
		return bulkResult{o, confirmed}.check(map[string]effect{"a": a, "b": b})
	}
	verdicts{
		"all is done":                     {judge(answered, whole, effectOf(true, true)), nil},
		"it is interrupted":               {judge(unknown, whole, effectOf(false, false)), nil},
		"it stops after what it reported": {judge(void, whole, none, "a"), nil},

		"a node has half of the change": {judge(unknown, whole, effectOf(false, true)), errTornNode},
		"a success leaves a node out":   {judge(answered, whole, none), errLostWrite},
		"a reported node is unchanged":  {judge(unknown, none, none, "a"), errLostWrite},
		"NOT_SERVING is a lie":          {judge(void, whole, whole, "a"), errVoidWriteLanded},
	}.check(t)
}

func TestEnrolmentChecker(t *testing.T) {
	judge := func(records ...*curatorv1.Node) error {
		return checkEnrolments(map[string]string{"1": "a", "2": "b"}, records)
	}
	a, b := &curatorv1.Node{Id: "1", Name: "a"}, &curatorv1.Node{Id: "2", Name: "b"}
	verdicts{
		"each has its record": {judge(a, b), nil},
		"one is lost":         {judge(a), errLostWrite},
		"one has two":         {judge(a, b, &curatorv1.Node{Id: "3", Name: "b"}), errEnrolledTwice},
	}.check(t)
}

func TestDepartureChecker(t *testing.T) {
	const farewell = "this member has been removed from the cluster; to join again, start with a new ticket"
	others := []*curatorv1.Member{{NodeId: "2"}}
	verdicts{
		"it has left":        {departure{"1", others, false, farewell}.check(), nil},
		"it is still listed": {departure{"2", others, false, farewell}.check(), errNotRemoved},
		"it still runs":      {departure{"1", others, true, farewell}.check(), errNotRemoved},
		"it has crashed":     {departure{"1", others, false, "the database is damaged"}.check(), errNotRemoved},
	}.check(t)
}

func TestReadinessChecker(t *testing.T) {
	ends := func(o outcome) func() operation { return func() operation { return operation{outcome: o} } }
	verdicts{
		"it serves":              {checkReadiness(healthpb.HealthCheckResponse_SERVING, ends(answered)), nil},
		"it says that it cannot": {checkReadiness(healthpb.HealthCheckResponse_NOT_SERVING, ends(void)), nil},
		"it hangs":               {checkReadiness(healthpb.HealthCheckResponse_SERVING, ends(unknown)), errFalseReadiness},
		"it refuses":             {checkReadiness(healthpb.HealthCheckResponse_SERVING, ends(void)), errFalseReadiness},
	}.check(t)
}
