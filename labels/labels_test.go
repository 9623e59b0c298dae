package labels_test

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nodecurator/nodecurator/labels"
)

// The properties are seeded, so that every run checks the same cases. -rapid.seed on the command line picks others.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const grammar = `[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}`

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func TestGrammar(t *testing.T) {
	valid := regexp.MustCompile(`\A` + grammar + `\z`)
	check := func(t interface{ Fatalf(string, ...any) }, s string) {
		want := valid.MatchString(s)
		if key, value := labels.ValidateKey(s), labels.ValidateValue(s); (key == nil) != want || (value == nil) != want {
			t.Fatalf("%q: as a key %v, as a value %v; want valid = %v", s, key, value, want)
		}
	}
	for c := range 256 {
		for _, before := range []int{0, 1, 62, 63, 64} {
			check(t, strings.Repeat("a", before)+string([]byte{byte(c)}))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		check(t, rapid.OneOf(rapid.String(), rapid.StringMatching(`[aZ9_./ -]{0,4}`), rapid.StringMatching(`[aZ9_.-]{60,66}`)).Draw(t, "s"))
	})
}

func TestParseReadsWhatStringWrites(t *testing.T) {
	word := rapid.StringMatching(grammar)
	rapid.Check(t, func(t *rapid.T) {
		want := labels.Label{Key: word.Draw(t, "key"), Value: word.Draw(t, "value")}
		if got, err := labels.Parse(want.String()); got != want || err != nil {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestParseNamesTheCause(t *testing.T) {
	for pair, want := range map[string]string{
		"rack=Row 4":                   `label "rack": value "Row 4" has a space at position 4; use letters, digits, '-', '_' or '.'`,
		"example.com/a=b":              "prefixed Kubernetes keys are made by curator-kube's mapping",
		"a=b/c":                        `'/' at position 2`,
		"rack":                         "write KEY=VALUE",
		"rack=":                        `label "rack": value is empty`,
		"=r4":                          "key is empty",
		"a==b":                         `'=' at position 1`,
		"-a=b":                         `starts with '-'`,
		"a=b\r":                        `'\r' at position 2`,
		"a=r\u20134":                   "non-ASCII character U+2013",
		"\ufeffa=b":                    "non-ASCII character U+FEFF at position 1",
		"a=b\xff":                      "byte 0xff at position 2",
		"a=" + strings.Repeat("b", 64): "64 characters long; the limit is 63",
	} {
		_, err := labels.Parse(pair)
		wantError(t, err, want)
	}
}

func TestErrorsAreShortAndPrintable(t *testing.T) {
	for _, filler := range []string{"a", "/", "\x1b[2J", "\n", "\xff", "\u202e", "9"} {
		for _, size := range []int{64, 4000, 1 << 20} {
			long := strings.Repeat(filler, size)
			for _, input := range []string{long + " ?", long + "=b", "a=?" + long, long + "-", "a>?" + long, "a in (b?" + long} {
				_, pair := labels.Parse(input)
				_, patch := labels.ParsePatch([]string{input})
				_, selector := labels.ParseSelector(input)
				for _, err := range []error{pair, patch, selector} {
					if err == nil {
						t.Fatalf("%.20q was accepted", input)
					}
					if text := err.Error(); len(text) > 700 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
						t.Errorf("%.20q gives %d bytes: %.800q", input, len(text), text)
					}
				}
			}
		}
	}
}
