package labels

import (
	"iter"
	"maps"
	"math"
	"slices"
)

// Selector picks nodes by their labels. The zero value matches everything. A Selector never changes, so
// goroutines can share one.
type Selector struct {
	text string
	// constraints has one entry for each key, however many terms name it.
	constraints []constraint
}

// constraint is all that a selector asks of one key. Its terms can contradict each other, and then nothing matches.
type constraint struct {
	key                 string
	required, forbidden bool
	// allowed is nil if any value will do, and empty if none will.
	allowed map[string]bool
	banned  map[string]bool
	// If numeric, the value must be a whole number that is over above and at most upTo.
	numeric     bool
	above, upTo int64
}

// Matches reports whether a node with these labels is selected.
func (s Selector) Matches(labels map[string]string) bool {
	return s.MatchesFunc(func(key string) (string, bool) {
		value, ok := labels[key]
		return value, ok
	})
}

// MatchesFunc is [Selector.Matches] for labels that are not in a map. It looks each key up at most once, and
// allocates nothing.
func (s Selector) MatchesFunc(lookup func(key string) (string, bool)) bool {
	for i := range s.constraints {
		if c := &s.constraints[i]; !c.admits(lookup(c.key)) {
			return false
		}
	}
	return true
}

// Empty reports whether s has no terms.
func (s Selector) Empty() bool { return len(s.constraints) == 0 }

// String returns the selector as it was written, on one line. [ParseSelector] reads it back.
func (s Selector) String() string { return s.text }

// Required yields, once each, the keys that every match has, so that an index can narrow a search. With a key come
// the values that it may have, sorted and distinct: nil for any, and empty but not nil for none ("a=1,a=2").
// What an index finds must still pass [Selector.Matches].
func (s Selector) Required() iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for _, c := range s.constraints {
			if !c.required {
				continue
			}
			var values []string
			if c.allowed != nil {
				values = slices.AppendSeq(make([]string, 0, len(c.allowed)), maps.Keys(c.allowed))
				slices.Sort(values)
			}
			if !yield(c.key, values) {
				return
			}
		}
	}
}

// Negated yields, once each, the keys of the negative terms: !key, != and notin. Such a term matches every node that
// lacks its key, so a misspelt one excludes nothing.
func (s Selector) Negated() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, c := range s.constraints {
			if (c.forbidden || c.banned != nil) && !yield(c.key) {
				return
			}
		}
	}
}

func (c *constraint) admits(value string, present bool) bool {
	if !present {
		return !c.required
	}
	if c.forbidden || c.banned[value] || c.allowed != nil && !c.allowed[value] {
		return false
	}
	if !c.numeric {
		return true
	}
	n, ok := wholeNumber(value)
	return ok && c.above < n && n <= c.upTo
}

// allow narrows the allowed values to those among values.
func (c *constraint) allow(values []string) {
	both := make(map[string]bool, len(values))
	for _, v := range values {
		if c.allowed == nil || c.allowed[v] {
			both[v] = true
		}
	}
	c.required, c.allowed = true, both
}

func (c *constraint) ban(values []string) {
	if c.banned == nil {
		c.banned = make(map[string]bool, len(values))
	}
	for _, v := range values {
		c.banned[v] = true
	}
}

// bound narrows the value to the whole numbers that are over above and at most upTo.
func (c *constraint) bound(above, upTo int64) {
	if c.numeric {
		above, upTo = max(above, c.above), min(upTo, c.upTo)
	}
	c.required, c.numeric, c.above, c.upTo = true, true, above, upTo
}

// wholeNumber is strconv.ParseInt for a value, which has no sign. ParseInt would allocate an error for each node
// whose value is not a number.
func wholeNumber(s string) (int64, bool) {
	var n int64
	for i := range len(s) {
		digit := int64(s[i] - '0')
		if digit > 9 || n > (math.MaxInt64-digit)/10 {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, s != ""
}
