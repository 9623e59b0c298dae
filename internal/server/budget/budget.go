// Package budget decides which requests to take nodes out of service may go on, and why the others wait. It does no
// I/O and reads no clock.
//
// A [Policy] is what admins have set. A [Census] counts the fleet and its health, which takes as long as the fleet is
// large. A [Ledger] adds the turns and the wipes that are on record, and has the verdict on each request.
package budget

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	maxSelectorBytes = 1 << 10
	maxPerKeys       = 4
	maxDuration      = 366 * 24 * time.Hour
)

// Budget is a stored budget, with its selector parsed.
type Budget struct {
	*storagev1.Budget
	selector labels.Selector
}

type limit = storagev1.Budget_Limit

// Standard returns the budget that "cluster protect" sets.
func Standard() *storagev1.Budget {
	return &storagev1.Budget{Name: "protect", MaxWipes: &limit{Percent: 10}, Window: int64(24 * time.Hour), WipeDelay: int64(10 * time.Minute)}
}

// Fields names all that [Update] can change.
var Fields = []string{"selector", "per", "max_out", "max_wipes", "window", "wipe_delay"}

// Update copies some fields from a request, and checks the result.
func Update(b *storagev1.Budget, from *curatorv1.Budget, fields []string) error {
	for _, field := range fields {
		switch field {
		case "selector":
			b.Selector = strings.TrimSpace(from.GetSelector())
		case "per":
			b.Per = from.GetPer()
		case "max_out":
			b.MaxOut = storedLimit(from.GetMaxOut())
		case "max_wipes":
			b.MaxWipes = storedLimit(from.GetMaxWipes())
		case "window":
			b.Window = int64(from.GetWindow().AsDuration())
		case "wipe_delay":
			b.WipeDelay = int64(from.GetWipeDelay().AsDuration())
		default:
			return fault.Field("update_mask", "a budget has no field %.70q; use %s", field, strings.Join(Fields, ", "))
		}
	}
	return validate(b)
}

func storedLimit(l *curatorv1.BudgetLimit) *limit {
	if l == nil {
		return nil
	}
	return &limit{Count: l.Count, Percent: l.Percent}
}

// ValidateName checks a budget's name.
func ValidateName(name string) error {
	if labels.ValidateValue(name) != nil {
		return fault.Field("name", "budget name %.70q is not valid; use 1 to 63 letters, digits, '-', '_' or '.', starting with a letter or a digit", name)
	}
	return nil
}

func validate(b *storagev1.Budget) error {
	for i, key := range b.Per[:min(len(b.Per), maxPerKeys)] {
		if err := labels.ValidateKey(key); err != nil {
			return fault.Field("per", "--per: %v", err)
		} else if slices.Contains(b.Per[:i], key) {
			return fault.Field("per", "--per names %s twice; keep one", key)
		}
	}
	switch {
	case len(b.Selector) > maxSelectorBytes:
		return fault.Field("selector", "the selector has %d bytes; for a budget the limit is %d", len(b.Selector), maxSelectorBytes)
	case len(b.Per) > maxPerKeys:
		return fault.Field("per", "--per has %d keys; the limit is %d", len(b.Per), maxPerKeys)
	case b.Window < 0 || b.WipeDelay < 0 || time.Duration(max(b.Window, b.WipeDelay)) > maxDuration:
		return fault.Field("budget", "a window and a delay must be from 0 to a year")
	case (b.MaxWipes == nil) != (b.Window == 0):
		return fault.Field("window", "--max-wipes and --window go together, as in --max-wipes 5 --window 24h")
	case len(b.Per) > 0 && b.MaxOut == nil:
		return fault.Field("per", "--per makes the groups for --max-out, so give that too")
	case b.MaxOut == nil && b.MaxWipes == nil && b.WipeDelay == 0:
		return fault.Field("budget", "the budget %[1]s would limit nothing; give --max-out, --max-wipes or --wipe-delay, or run curatorctl budget delete %[1]s", b.Name)
	}
	_, err := node.ParseSelector(b.Selector)
	return cmp.Or(ValidateName(b.Name), validateLimit("max_out", b.MaxOut), validateLimit("max_wipes", b.MaxWipes), err)
}

func validateLimit(field string, l *limit) error {
	if l.GetPercent() > 100 || l.GetPercent() > 0 && l.GetCount() > 0 {
		return fault.Field(field, "a limit is either a number of nodes or a share from 1%% to 100%%")
	}
	return nil
}

// allowed returns what a limit comes to among so many nodes.
func allowed(l *limit, nodes int) int {
	if l.Percent == 0 {
		return int(l.Count)
	}
	return max(1, nodes*int(l.Percent)/100)
}

// Proto returns a budget as the API shows it.
func Proto(b *storagev1.Budget) *curatorv1.Budget {
	duration := func(d int64) *durationpb.Duration {
		if d == 0 {
			return nil
		}
		return durationpb.New(time.Duration(d))
	}
	return &curatorv1.Budget{
		Name: b.Name, Selector: b.Selector, Per: b.Per, MaxOut: limitProto(b.MaxOut), MaxWipes: limitProto(b.MaxWipes),
		Window: duration(b.Window), WipeDelay: duration(b.WipeDelay),
	}
}

func limitProto(l *limit) *curatorv1.BudgetLimit {
	if l == nil {
		return nil
	}
	return &curatorv1.BudgetLimit{Count: l.Count, Percent: l.Percent}
}

// A group is the nodes that share one max-out.
type group struct {
	budget *Budget
	// values has those of the budget's keys, each after a comma. It is empty for the nodes that lack one.
	values string
}

// groupOf reports false for labels that the budget does not match.
func (b *Budget) groupOf(set node.LabelSet) (group, bool) {
	if !b.selector.MatchesFunc(set.Label) {
		return group{}, false
	}
	g := group{budget: b}
	for _, key := range b.Per {
		value, ok := set.Label(key)
		if !ok {
			return group{budget: b}, true
		}
		g.values += "," + value
	}
	return g, true
}

func (g group) String() string {
	per := g.budget.Per
	switch {
	case len(per) == 0:
		return ""
	case g.values == "":
		return "the nodes without " + strings.Join(per, " or ")
	}
	pairs := strings.Split(g.values[1:], ",")
	for i, key := range per {
		pairs[i] = key + "=" + pairs[i]
	}
	return strings.Join(pairs, ",")
}

// outReason, like every reason, leaves out what changes while a node waits, since each change is a write to the node.
func (g group) outReason() string {
	text := fmt.Sprintf("the budget %s allows %s out at once", g.budget.Name, nodeview.LimitInWords(limitProto(g.budget.MaxOut)))
	if name := g.String(); name != "" {
		text += " in " + name
	}
	return text
}

func (b *Budget) wipesReason() string {
	return fmt.Sprintf("the budget %s allows %s to be wiped in %s", b.Name, nodeview.LimitInWords(limitProto(b.MaxWipes)), nodeview.Span(time.Duration(b.Window)))
}
