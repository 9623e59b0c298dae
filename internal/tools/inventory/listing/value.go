package listing

import (
	"bytes"
	"iter"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// value is a piece of valid JSON, or nil for one that is absent. It is parsed only as far as it is read, so the
// bulk of a cloud's answer costs no memory, and a number keeps the digits that it was written with.
type value []byte

func (v value) kind() byte {
	if len(v) == 0 {
		return 'n'
	}
	return v[0]
}

func (v value) isNull() bool   { return v.kind() == 'n' }
func (v value) isObject() bool { return v.kind() == '{' }
func (v value) isList() bool   { return v.kind() == '[' }

// parts yields the items of a list, or the names and values of an object in turn.
func (v value) parts(yield func(value) bool) {
	// A decoder reads a bytes.Buffer in place.
	d := jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowDuplicateNames(true))
	if _, err := d.ReadToken(); err != nil {
		return
	}
	for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
		part, err := d.ReadValue()
		if end := int(d.InputOffset()); err != nil || !yield(v[end-len(part):end:end]) {
			return
		}
	}
}

// items yields nothing unless v is a list.
func (v value) items() iter.Seq[value] {
	if !v.isList() {
		return func(func(value) bool) {}
	}
	return v.parts
}

func (v value) first() value {
	for item := range v.items() {
		return item
	}
	return nil
}

// object is the members of a JSON object, in order.
type object struct {
	keys   []string
	values []value
}

// object has no members unless v is an object.
func (v value) object() object {
	var o object
	if !v.isObject() {
		return o
	}
	for part := range v.parts {
		if len(o.keys) == len(o.values) {
			o.keys = append(o.keys, part.text())
		} else {
			o.values = append(o.values, part)
		}
	}
	return o
}

// text returns a string, number or boolean as text, and anything else as "".
func (v value) text() string {
	switch v.kind() {
	case '"':
		if bytes.IndexByte(v, '\\') < 0 {
			return string(v[1 : len(v)-1])
		}
		text, _ := jsontext.AppendUnquote(nil, v) // v is valid
		return string(text)
	case '{', '[', 'n':
		return ""
	}
	return string(v)
}

func (v value) field(name string) field {
	if v.isObject() || v.isList() {
		return field{name: name, flaw: "is not a single value"}
	}
	return field{name: name, text: trim(v.text())}
}

// pairs reads labels or capacity: an object, or "key=value" pairs in a list or a string.
func (v value) pairs(name string) []pair {
	var pairs []pair
	switch {
	case v.isObject():
		o := v.object()
		for i, key := range o.keys {
			pairs = append(pairs, pair{key: trim(key), field: o.values[i].field(name + "." + key)})
		}
	case v.isList():
		for item := range v.items() {
			if len(pairs) > maxPairs {
				break
			}
			if f := item.field(name); f.flaw != "" {
				pairs = append(pairs, pair{key: name, field: f})
			} else {
				pairs = append(pairs, splitPairs(name, f.text)...)
			}
		}
	default:
		pairs = splitPairs(name, v.text())
	}
	return pairs
}

func (o object) get(key string) value {
	for i, k := range o.keys {
		if k == key {
			return o.values[i]
		}
	}
	return nil
}

func (o object) has(key string) bool { return o.get(key) != nil }

// at follows a path of exact keys, such as "State.Name".
func (o object) at(path string) value {
	key, rest, nested := strings.Cut(path, ".")
	if nested {
		return o.get(key).object().at(rest)
	}
	return o.get(key)
}

// firstOf returns the first of the paths that has a value.
func (o object) firstOf(paths ...string) field {
	for _, path := range paths {
		if f := o.at(path).field(path); !f.empty() {
			return f
		}
	}
	return field{name: paths[0]}
}

// find follows a path that an operator typed: keys may contain dots, and are compared as column names are.
func (o object) find(path string) value {
	if v := o.get(path); v != nil {
		return v
	}
	for i := range len(path) {
		if path[i] == '.' {
			if v := o.loosely(path[:i]).object().find(path[i+1:]); v != nil {
				return v
			}
		}
	}
	return o.loosely(path)
}

func (o object) loosely(key string) value {
	if v := o.get(key); v != nil || len(o.keys) == 0 {
		return v
	}
	key = fold(key)
	for i, k := range o.keys {
		if key != "" && fold(k) == key {
			return o.values[i]
		}
	}
	return nil
}
