package labels_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodecurator/nodecurator/labels"
)

func mustParse(t testing.TB, text string) labels.Selector {
	t.Helper()
	s, err := labels.ParseSelector(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestMatches(t *testing.T) {
	node := map[string]string{"rack": "r4", "cpu": "016", "a-": "b.", "in": "notin", "big": "9223372036854775808", "zero": "0"}
	for want, selectors := range map[bool][]string{
		true: {
			"", " \r\n", "rack", "!gpu", "rack=r4", "rack == r4\r\n", "rack!=r5", "gpu!=a", "rack in (r3, r4)", "rack notin(r5)",
			"gpu notin (a)", "cpu>15,cpu<17", "zero<1", "a-=b.", "in in (in,notin)", "rack in (r3,r4),rack in (r4,r5)",
		},
		false: {
			"Rack", "!rack", "rack=R4", "rack!=r4", "gpu in (a)", "rack notin (r4)", "cpu>16", "cpu<16", "cpu=16", "rack>0",
			"gpu<1", "big>0", "zero<0", "rack,!rack", "rack=r3,rack=r4", "rack=r3,rack=r5,rack=r4", "rack=r4,gpu",
		},
	} {
		for _, text := range selectors {
			if got := mustParse(t, text).Matches(node); got != want {
				t.Errorf("%q matches = %v", text, got)
			}
		}
	}
}

func TestZeroSelector(t *testing.T) {
	for _, s := range []labels.Selector{{}, mustParse(t, " \t")} {
		if !s.Empty() || !s.Matches(nil) || s.String() != "" {
			t.Errorf("%#v is not the empty selector", s)
		}
	}
	if mustParse(t, "!a").Empty() {
		t.Error("!a is empty")
	}
}

func TestSelectorErrors(t *testing.T) {
	for text, want := range map[string]string{
		"rack=":                 `expected a value after "=", but found nothing`,
		"rack!=,a":              `expected a value after "!=", but found ","`,
		"a in ()":               `expected a value after "("`,
		"a notin (b,)":          `expected a value after ","`,
		"a in b":                "a list such as (a,b)",
		"a in (b c)":            `expected ',' or ')' after "b"`,
		"a in (b":               "found nothing",
		",":                     "expected a key at the start",
		"a,":                    `expected a key after ","`,
		"!":                     "expected a key",
		"a=b c=d":               "put a comma between terms",
		"!a=b":                  `found "="`,
		"a IN (b)":              "in, notin",
		"a>=4":                  "a whole number",
		"a>-1":                  "a whole number",
		"a<1.5":                 "a whole number",
		"a>9223372036854775808": "a whole number",
		"example.com/a=b":       "curator-kube's mapping",
		`a="b"`:                 `'"' at position 1`,
		"a\x00,b":               `'\x00' at position 2`,
		"\u00a0":                "U+00A0",
	} {
		_, err := labels.ParseSelector(text)
		wantError(t, err, want)
	}
}

func TestSelectorSizeLimit(t *testing.T) {
	longest := strings.Repeat("a,", labels.MaxSelectorBytes/2-1) + "bb"
	mustParse(t, mustParse(t, longest).String())
	_, err := labels.ParseSelector(longest + "b")
	wantError(t, err, "16385 bytes long; the limit is 16384")
}

func TestRequired(t *testing.T) {
	s := mustParse(t, "a=1,b in (z,y,z),c,d>1,e<1,!f,g!=1,h notin (1),i in (1,2),i in (2,3),j=1,j=2")
	want := map[string][]string{"a": {"1"}, "b": {"y", "z"}, "c": nil, "d": nil, "e": nil, "i": {"2"}, "j": {}}
	if diff := cmp.Diff(want, maps.Collect(s.Required())); diff != "" {
		t.Error(diff)
	}
	for key := range s.Required() {
		if key == "b" {
			break // panics if the iterator goes on
		}
	}
}

func TestMatchingLooksUpEachKeyOnceAndAllocatesNothing(t *testing.T) {
	node := map[string]string{"a": "1", "b": "x"}
	s := mustParse(t, "a,a!=2,a in (1,2),!c,b>1")
	var keys []string
	s.MatchesFunc(func(key string) (string, bool) {
		keys = append(keys, key)
		return node[key], node[key] != ""
	})
	slices.Sort(keys)
	if !slices.Equal(keys, []string{"a", "b", "c"}) {
		t.Errorf("looked up %v", keys)
	}
	if n := testing.AllocsPerRun(100, func() { s.Matches(node) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkSelector(b *testing.B) {
	for _, n := range []int{3, 300, 3000} {
		values := make([]string, n)
		for i := range values {
			values[i] = fmt.Sprint(i)
		}
		text := "rack in (" + strings.Join(values, ",") + ")"
		b.Run(fmt.Sprint("parse/", n), func(b *testing.B) {
			for b.Loop() {
				mustParse(b, text)
			}
		})
		b.Run(fmt.Sprint("match/", n), func(b *testing.B) {
			s, node := mustParse(b, text), map[string]string{"rack": values[n-1]}
			for b.Loop() {
				s.Matches(node)
			}
		})
	}
}

func TestNegated(t *testing.T) {
	for text, want := range map[string][]string{
		"":                          nil,
		"a,b=1,c in (1),d>1":        nil,
		"!a,b!=1,c notin (1),d=1":   {"a", "b", "c"},
		"a!=1,a!=2,!a,b=1,b!=2,c=1": {"a", "b"},
	} {
		if diff := cmp.Diff(want, slices.Collect(mustParse(t, text).Negated())); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}
