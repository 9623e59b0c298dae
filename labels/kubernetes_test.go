package labels_test

import (
	"slices"
	"strings"
	"testing"

	k8s "k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/nodecurator/nodecurator/labels"
)

// Few words, so that terms often meet on one key. All are valid in both grammars.
var (
	someKeys    = []string{"a", "b", "in", "notin"}
	someNumbers = []string{"0", "1", "01", "2", "9223372036854775807"}
	someValues  = append([]string{"x", "in", "1_0", "0x1", "9223372036854775808"}, someNumbers...)
)

func drawSelector(t *rapid.T) string {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "token") }
	var tokens []string
	for i := range rapid.IntRange(0, 4).Draw(t, "terms") {
		if i > 0 {
			tokens = append(tokens, ",")
		}
		switch key, op := pick(someKeys...), pick("", "!", "=", "==", "!=", "<", ">", " in", " notin"); op {
		case "", "!":
			tokens = append(tokens, op, key)
		case "<", ">":
			tokens = append(tokens, key, op, pick(someNumbers...))
		case " in", " notin":
			values := rapid.SliceOfN(rapid.SampledFrom(someValues), 1, 6).Draw(t, "values")
			tokens = append(tokens, key, op, "(", strings.Join(values, pick(",", " , ")), ")")
		default:
			tokens = append(tokens, key, op, pick(someValues...))
		}
	}
	return strings.Join(tokens, pick("", " ", "\t", "\r\n"))
}

// disagreement compares the two parsers on text, and then their selectors on a node. It returns "" if they differ
// only as their grammars of keys and values do.
func disagreement(text string, node map[string]string) string {
	ours, ourErr := labels.ParseSelector(text)
	theirs, theirErr := k8s.Parse(text)
	switch {
	case ourErr != nil && theirErr == nil && withinOurGrammar(text, theirs):
		return "only Kubernetes accepts it: " + ourErr.Error()
	case ourErr != nil:
		return ""
	case theirErr != nil && !hasWordEndingInPunctuation(text):
		return "only Kubernetes refuses it: " + theirErr.Error()
	}
	matches := ours.Matches(node)
	if theirErr == nil && (matches != theirs.Matches(k8s.Set(node)) || ours.Empty() != theirs.Empty()) {
		return "Kubernetes gives it another meaning"
	}
	if again, err := labels.ParseSelector(ours.String()); err != nil || again.Matches(node) != matches {
		return "String changes it to " + ours.String()
	}
	for key, values := range ours.Required() {
		if value, ok := node[key]; matches && (!ok || values != nil && !slices.Contains(values, value)) {
			return "an index on " + key + " would miss a match"
		}
	}
	return ""
}

func withinOurGrammar(text string, s k8s.Selector) bool {
	// Kubernetes stops reading at a NUL, and passes over some empty entries of a list.
	dense := strings.Join(strings.Fields(text), "")
	if len(text) > labels.MaxSelectorBytes || strings.ContainsAny(text, "/\x00") || strings.Contains(dense, ",)") {
		return false
	}
	requirements, _ := s.Requirements()
	return !slices.ContainsFunc(requirements, func(r k8s.Requirement) bool { return r.Values().Has("") })
}

func hasWordEndingInPunctuation(text string) bool {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n=!<>(),", r) })
	return slices.ContainsFunc(words, func(word string) bool { return strings.TrimRight(word, "-_.") != word })
}

func TestSelectorsMeanWhatTheyDoInKubernetes(t *testing.T) {
	nodes := rapid.SliceOfN(rapid.MapOf(rapid.SampledFrom(someKeys), rapid.SampledFrom(someValues)), 5, 5)
	rapid.Check(t, func(t *rapid.T) {
		text := drawSelector(t)
		if _, err := labels.ParseSelector(text); err != nil {
			t.Fatal(err)
		}
		for _, node := range nodes.Draw(t, "nodes") {
			if problem := disagreement(text, node); problem != "" {
				t.Fatalf("%q on %v: %s", text, node, problem)
			}
		}
	})
}

func TestEveryShortSelectorAgreesWithKubernetes(t *testing.T) {
	tokens := []string{"1", " in ", " notin ", "=", "!", "<", ">", "(", ")", ","}
	var extend func(text string, more int)
	extend = func(text string, more int) {
		if problem := disagreement(text, map[string]string{"1": "1", "in": "11"}); problem != "" {
			t.Fatalf("%q: %s", text, problem)
		}
		if more > 0 {
			for _, token := range tokens {
				extend(text+token, more-1)
			}
		}
	}
	extend("", 4)
	extend("1 in (", 4)
}

func FuzzParseSelector(f *testing.F) {
	for _, text := range []string{"", "a", "!a,b", "a=x,b!=1", "a==x", "a in (x, y),b notin (1)", "b>0,b<2", "a-=b.", "a in (,)", "a/b"} {
		f.Add(text, "x", "1")
	}
	f.Fuzz(func(t *testing.T, text, a, b string) {
		node := make(map[string]string)
		for key, value := range map[string]string{"a": a, "b": b} {
			if labels.ValidateValue(value) == nil {
				node[key] = value
			}
		}
		if problem := disagreement(text, node); problem != "" {
			t.Fatalf("%q on %v: %s", text, node, problem)
		}
	})
}
