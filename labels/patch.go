package labels

import (
	"errors"
	"fmt"
	"maps"
	"strings"
)

// ErrTooMany is in the error for a patch that would leave a node with more than [MaxPerNode] labels.
var ErrTooMany = errors.New("too many labels")

// Patch is one atomic change to a node's labels. The zero value changes nothing.
type Patch struct {
	// Upsert is the labels to add or overwrite.
	Upsert []Label
	// Delete is the keys to remove. They need not exist.
	Delete []string
	// Replace also removes every key that Upsert does not name.
	Replace bool
}

// ParsePatch reads and validates command-line arguments: "key=value" sets a label and "key-" deletes one.
// So "a--" deletes the key "a-", and "a=b-" sets a to "b-".
func ParsePatch(args []string) (Patch, error) {
	var p Patch
	for _, arg := range args {
		if key, value, ok := strings.Cut(arg, "="); ok {
			p.Upsert = append(p.Upsert, Label{Key: key, Value: value})
		} else if key, ok := strings.CutSuffix(arg, "-"); ok {
			p.Delete = append(p.Delete, key)
		} else {
			return Patch{}, fmt.Errorf("%s is not a change of labels; write KEY=VALUE to set one, or KEY- to delete one", quote(arg))
		}
	}
	if err := p.Validate(); err != nil {
		return Patch{}, err
	}
	return p, nil
}

// Validate checks the grammar, and that no key is named twice. The number of labels is for [Patch.Apply] to check,
// since the limit is on the result.
func (p Patch) Validate() error {
	isSet := make(map[string]bool) // for each key seen: true if from Upsert, false if from Delete
	for _, l := range p.Upsert {
		if err := Validate(l.Key, l.Value); err != nil {
			return err
		}
		if isSet[l.Key] {
			return fmt.Errorf("label %q is set twice; name each key once", l.Key)
		}
		isSet[l.Key] = true
	}
	for _, key := range p.Delete {
		if err := ValidateKey(key); err != nil {
			return err
		}
		if set, seen := isSet[key]; set {
			return fmt.Errorf("label %q is both set and deleted; name each key once", key)
		} else if seen {
			return fmt.Errorf("label %q is deleted twice; name each key once", key)
		}
		isSet[key] = false
	}
	return nil
}

// Apply validates p and returns what it makes of current, as a new map that is never nil.
func (p Patch) Apply(current map[string]string) (map[string]string, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	next := make(map[string]string, len(current)+len(p.Upsert))
	if !p.Replace {
		maps.Copy(next, current)
	}
	for _, key := range p.Delete {
		delete(next, key)
	}
	for _, l := range p.Upsert {
		next[l.Key] = l.Value
	}
	if len(next) > MaxPerNode {
		return nil, fmt.Errorf("%w: the node would have %d, and the limit is %d; set fewer, or delete some in the same change", ErrTooMany, len(next), MaxPerNode)
	}
	return next, nil
}
