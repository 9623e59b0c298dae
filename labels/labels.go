// Package labels is the grammar of node labels, with patches that change them and selectors that match them.
//
// A key and a value are each 1 to 63 characters of a-z, A-Z, 0-9, '-', '_' and '.', and the first is a letter or a
// digit. Keys are case-sensitive. The cluster applies exactly these rules, so a client can check its input first.
package labels

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// MaxLength is the most characters in a key or a value.
	MaxLength = 63
	// MaxPerNode is the most labels that a node can have.
	MaxPerNode = 128
	// MaxSelectorBytes is the length of the longest selector.
	MaxSelectorBytes = 16 << 10
)

// Label is a key with its value.
type Label struct{ Key, Value string }

// Parse reads and validates "key=value".
func Parse(pair string) (Label, error) {
	key, value, ok := strings.Cut(pair, "=")
	if !ok {
		return Label{}, fmt.Errorf("label %s has no '='; write KEY=VALUE", quote(pair))
	}
	if err := Validate(key, value); err != nil {
		return Label{}, err
	}
	return Label{Key: key, Value: value}, nil
}

// String returns the form that [Parse] reads.
func (l Label) String() string { return l.Key + "=" + l.Value }

// Validate reports the first way in which a label breaks the grammar.
func Validate(key, value string) error {
	if err := ValidateKey(key); err != nil {
		return err
	}
	if err := ValidateValue(value); err != nil {
		return fmt.Errorf("label %q: %w", key, err)
	}
	return nil
}

// ValidateKey reports the first way in which key breaks the grammar.
func ValidateKey(key string) error {
	if strings.Contains(key, "/") {
		return fmt.Errorf("label key %s has a '/'; use a key without a prefix, since prefixed Kubernetes keys are made by curator-kube's mapping", quote(key))
	}
	return validate("label key", key)
}

// ValidateValue reports the first way in which value breaks the grammar.
func ValidateValue(value string) error { return validate("value", value) }

func validate(what, s string) error {
	if s == "" {
		return errors.New(what + " is empty; give at least one letter or digit")
	}
	// Characters come before length, so that the length reported is in characters as well as in bytes.
	for i := range min(len(s), MaxLength+1) {
		if c := s[i]; !isAlphanumeric(c) && c != '-' && c != '_' && c != '.' {
			return fmt.Errorf("%s %s has %s at position %d; use letters, digits, '-', '_' or '.'", what, quote(s), describe(s[i:]), i+1)
		}
	}
	if !isAlphanumeric(s[0]) {
		return fmt.Errorf("%s %s starts with %q; start with a letter or a digit", what, quote(s), s[0])
	}
	if len(s) > MaxLength {
		return fmt.Errorf("%s %s is %d characters long; the limit is %d", what, quote(s), utf8.RuneCountInString(s), MaxLength)
	}
	return nil
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// describe names the first character of s, so that one which is invisible or looks like another can be found.
func describe(s string) string {
	switch r, size := utf8.DecodeRuneInString(s); {
	case r == ' ':
		return "a space"
	case r < utf8.RuneSelf:
		return strconv.QuoteRune(r)
	case size == 1:
		return fmt.Sprintf("the byte %#x", s[0])
	default:
		return fmt.Sprintf("the non-ASCII character %#U", r)
	}
}

// quote makes input fit for an error: short, on one line and free of terminal escapes.
func quote(s string) string {
	const most = MaxLength + 1
	if len(s) > most {
		return fmt.Sprintf("%.*q...", most/2, s)
	}
	return strconv.Quote(s)
}
