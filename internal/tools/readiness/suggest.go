package readiness

import (
	"fmt"
	"iter"
	"path"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxSuggestions bounds the searches of one check, each of which reads every name that exists.
const maxSuggestions = 20

// didYouMean returns a clause that names the closest of the existing names, or "" if none is close.
func didYouMean(name string, existing iter.Seq[string]) string {
	name = strings.ToLower(name)
	limit := min(2+len(path.Base(name))/8, 6)
	best, least := "", limit+1
	for candidate := range existing {
		lower, distance := strings.ToLower(candidate), limit+1
		if max(len(name)-len(lower), len(lower)-len(name)) <= limit {
			distance = levenshtein.ComputeDistance(name, lower)
		}
		// The right name in another namespace, or with a domain too many or too few.
		if path.Base(name) == path.Base(lower) || strings.HasPrefix(lower, name+".") || strings.HasPrefix(name, lower+".") {
			distance = min(distance, 1)
		}
		if distance < least || distance == least && candidate < best {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// absences words the findings about names of one kind that do not exist.
type absences struct {
	kind     string
	existing iter.Seq[string]
	// listWith is the command that shows what does exist.
	listWith string
	searches int
}

func (a *absences) of(name string) Finding {
	var hint string
	a.searches++
	if a.searches <= maxSuggestions {
		hint = didYouMean(name, a.existing)
	}
	if hint == "" {
		hint = "; see " + a.listWith
	}
	return Finding{a.kind, name, "does not exist" + hint}
}
