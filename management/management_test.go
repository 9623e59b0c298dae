package management

import (
	"testing"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

func TestACallOfSeveralWritesNeverDeniesOneThatMayHaveLanded(t *testing.T) {
	unknown, full := fault.New(fault.OutcomeUnknown, "?"), fault.New(fault.Limit, "full")
	for i, test := range []struct {
		errs []error
		want fault.Reason
	}{
		{[]error{nil, nil}, fault.None},
		{[]error{store.ErrNotLeader, store.ErrNotLeader}, fault.NotServing},
		{[]error{nil, store.ErrNotLeader}, fault.OutcomeUnknown},
		{[]error{store.ErrNotLeader, unknown}, fault.OutcomeUnknown},
		{[]error{nil, full}, fault.Limit},
	} {
		if got := fault.ReasonOf(failureOf(test.errs)); got != test.want {
			t.Errorf("case %d: got %v, want %v", i, got, test.want)
		}
	}
}
