package listing

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// maxProblems is how many errors are collected before reading stops.
const maxProblems = 10

// builder turns the entries of any format into a Listing.
type builder struct {
	opts     Options
	listing  Listing
	problems []error
	// firstNamed describes the entry that took each name.
	firstNamed  map[string]firstEntry
	conversions map[Conversion]int // to an index in listing.Conversions; Count is 0 in the keys
	// namedSeen says for each of opts.Labels whether the listing has that field anywhere.
	namedSeen []bool
	// mentions maps each name that skipped text could stand for to its place.
	mentions map[string]string
	// values counts labels, capacity entries and the words of skipped text.
	values int
	// unlisted counts the warnings and conversions beyond maxNotes.
	unlisted int
}

type firstEntry struct{ where, text string }

func newBuilder(opts Options) *builder {
	return &builder{
		opts:        opts,
		listing:     Listing{Match: opts.Match},
		firstNamed:  map[string]firstEntry{},
		conversions: map[Conversion]int{},
		mentions:    map[string]string{},
		namedSeen:   make([]bool, len(opts.Labels)),
	}
}

// add takes in one entry. An error means that reading should stop.
func (b *builder) add(e entry) error {
	if len(b.listing.Machines)+len(b.listing.Nameless)+b.listing.Unmatched >= maxMachines {
		return errTooMany
	}
	// Groups and their variables give each host of an Ansible inventory values that the text has only once.
	if b.values += len(e.labels) + len(e.capacity); b.values > maxValues {
		return errTooManyValues
	}
	for i, f := range e.named {
		b.namedSeen[i] = b.namedSeen[i] || !f.empty()
	}
	if err := b.machine(e); err != nil {
		return b.problem(fmt.Errorf("%s: %w", e.where, err))
	}
	return nil
}

// problem notes an error and lets reading go on for a while, so that one run shows several.
func (b *builder) problem(err error) error {
	b.problems = append(b.problems, err)
	if len(b.problems) >= maxProblems {
		return errors.Join(append(b.problems, errors.New("there may be more"))...)
	}
	return nil
}

func (b *builder) finish() (*Listing, error) {
	if len(b.problems) > 0 {
		return nil, errors.Join(b.problems...)
	}
	for i, seen := range b.namedSeen {
		if l := b.opts.Labels[i]; !seen && len(b.listing.Machines) > 0 {
			b.warn("", "", "no machine has a value in the field %s, so none gets the label %s", quote(l.Field), l.Key)
		}
	}
	if b.unlisted > 0 {
		b.listing.Warnings = append(b.listing.Warnings, Warning{
			Message: fmt.Sprintf("%d more warnings and conversions are not shown, past the limit of %d of each", b.unlisted, maxNotes),
		})
	}
	listing := b.listing // a copy, so that the builder's maps can be freed
	if mentions := b.mentions; len(mentions) > 0 {
		listing.Mentions = func(name string) string { return mentions[name] }
	}
	return &listing, nil
}

func (b *builder) warn(where, name, format string, args ...any) {
	if len(b.listing.Warnings) == maxNotes {
		b.unlisted++
		return
	}
	b.listing.Warnings = append(b.listing.Warnings, Warning{Where: where, Name: name, Message: fmt.Sprintf(format, args...)})
}

// mention notes the names that skipped text could stand for: all of it, and each of its words.
func (b *builder) mention(where, text string) {
	words := strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.In(r, unicode.L, unicode.N, unicode.M) && !strings.ContainsRune("-_.", r)
	})
	b.values += len(words)
	for _, word := range append(words, text) {
		if name, err := nodeName(word); err == nil {
			b.mentions[name] = where
		}
	}
}

func (b *builder) converted(what, from, to string) {
	if from == to {
		return
	}
	key := Conversion{Field: what, From: from, To: to}
	i, ok := b.conversions[key]
	if !ok && len(b.conversions) == maxNotes {
		b.unlisted++
		return
	}
	if !ok {
		i = len(b.listing.Conversions)
		b.conversions[key] = i
		b.listing.Conversions = append(b.listing.Conversions, key)
	}
	b.listing.Conversions[i].Count++
}

func (b *builder) machine(e entry) error {
	if e.name.flaw != "" {
		return fmt.Errorf("%s %s; a name must be plain text", quote(e.name.name), e.name.flaw)
	}
	if e.name.text == "" {
		if !e.optionalName {
			return fmt.Errorf("%s is empty; give the machine a name or remove it, or choose another field with --name-field", quote(e.name.name))
		}
		b.listing.Nameless = append(b.listing.Nameless, Nameless{Where: e.where, ExternalID: e.externalID.text})
		b.warn(e.where, "", "skipped, because %s is empty", quote(e.name.name))
		return nil
	}
	name, err := nodeName(e.name.text)
	if err != nil {
		name = strings.ToLower(e.name.text)
	}
	if b.opts.Match != nil && !b.opts.Match.MatchString(name) {
		b.listing.Unmatched++
		// A damaged name, such as "web-3 (old)", may be outside the match only for its damage.
		if err != nil {
			b.listing.Nameless = append(b.listing.Nameless, Nameless{Where: e.where, ExternalID: e.externalID.text})
		}
		if err != nil || !strings.EqualFold(name, e.name.text) {
			b.mention(e.where, e.name.text)
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %s %w; rename the machine, or leave it out with --match", quote(e.name.name), quote(e.name.text), err)
	}
	if first, taken := b.firstNamed[name]; taken {
		return fmt.Errorf("%s and %s (%s) would both be named %s; rename one, or choose another field with --name-field",
			quote(e.name.text), quote(first.text), first.where, name)
	}
	b.firstNamed[name] = firstEntry{e.where, e.name.text}
	b.converted("name", e.name.text, name)

	if max(len(e.labels), len(e.capacity)) > maxPairs {
		return fmt.Errorf("%s has more than the limit of %d labels or %d capacity entries; remove some, or leave it out with --match",
			name, labels.MaxPerNode, maxCapacities)
	}
	m := &curatorv1.ImportMachinesRequest_Machine{Name: name}
	b.instance(m, e)
	if m.Capacity, err = b.capacity(name, e); err != nil {
		return err
	}
	if m.Labels, err = b.labels(name, e); err != nil {
		return err
	}
	b.listing.Machines = append(b.listing.Machines, Machine{m, e.echo})
	return nil
}

// instance fills in the parts of m that a machine can do without.
func (b *builder) instance(m *curatorv1.ImportMachinesRequest_Machine, e entry) {
	for _, f := range []field{e.externalID, e.address, e.instanceType} {
		if f.flaw != "" {
			b.warn(e.where, m.Name, "%s is skipped: it %s", quote(f.name), f.flaw)
		}
	}
	if e.externalID.empty() && !e.echo {
		b.warn(e.where, m.Name, "no external id")
	} else if err := checkExternalID(e.externalID.text); err != nil {
		b.warn(e.where, m.Name, "no external id: %s %v", quote(e.externalID.name), err)
	} else {
		m.ExternalId = e.externalID.text
	}
	if text := e.address.text; text != "" {
		if converted, ok := address(text, e.echo); ok {
			m.Address = converted
		} else {
			b.warn(e.where, m.Name, "no address: %s is neither an IP address nor a host name", quote(text))
		}
	}
	if text := e.instanceType.text; text != "" {
		if converted, err := labelText(text); err == nil {
			m.InstanceType = converted
			b.converted("instance type", text, converted)
		} else {
			b.warn(e.where, m.Name, "no instance type: %s %v", quote(text), err)
		}
	}
}
