package robustness

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

var (
	errOverBudget    = errors.New("a budget was exceeded")
	errRebootedTwice = errors.New("one request has rebooted a machine twice")
)

// turn is a time for which a machine was certainly out: from when that was seen, until before anything could end it.
type turn struct {
	machine, group string
	from, to       time.Duration
}

// checkTurns allows one machine of each group to be out.
func checkTurns(turns []turn) error {
	for i, a := range turns {
		for _, b := range turns[:i] {
			if a.group == b.group && a.machine != b.machine && a.from < b.to && b.from < a.to {
				return fmt.Errorf("%w: %+v and %+v", errOverBudget, b, a)
			}
		}
	}
	return nil
}

func TestTurnChecker(t *testing.T) {
	first := turn{"a", "r1", 1, 3}
	verdicts{
		"one after the other": {checkTurns([]turn{first, {"b", "r1", 3, 4}}), nil},
		"two groups":          {checkTurns([]turn{first, {"b", "r2", 2, 4}}), nil},
		"two at once":         {checkTurns([]turn{first, {"c", "r2", 0, 9}, {"b", "r1", 2, 4}}), errOverBudget},
	}.check(t)
}
