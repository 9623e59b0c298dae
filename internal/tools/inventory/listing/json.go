package listing

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
)

var errNullPage = errors.New("is null, as jq prints for an error reply, so the listing is incomplete; fetch it again")

func readJSON(b *builder, r io.Reader) error {
	documents, err := scanJSON(r, b.opts)
	if err != nil {
		return err
	}
	if len(documents) == 0 {
		return errEmpty
	}
	if i := slices.IndexFunc(documents, value.isNull); i >= 0 && len(documents) > 1 {
		return fmt.Errorf("page %d %w", i+1, errNullPage)
	}
	return readDocuments(b, documents, JSON)
}

// readDocuments reads JSON of any known shape. own is the format to report for Curator's.
func readDocuments(b *builder, documents []value, own Format) error {
	var shape Format
	for _, document := range documents {
		s, err := shapeOf(document)
		switch {
		case err != nil:
			return err
		case shape == "":
			shape = s
		case s != "" && s != shape:
			return fmt.Errorf("the listing mixes the formats %s and %s; import each as a source of its own", shape, s)
		}
	}
	// A bare list cut down by jq or --query may have lost the fields that give its vendor away.
	if wanted := b.opts.Format; wanted != "" && wanted != JSON && wanted != YAML && wanted != shape {
		if shape != "" && shape != JSON {
			return fmt.Errorf("the listing is in the format %s, not %s; leave out --format", shape, wanted)
		}
		shape = wanted
	}
	b.listing.Format = shape
	switch shape {
	case Ansible:
		return readAnsible(b, documents)
	case EC2:
		return readEC2(b, documents)
	case Hcloud:
		return readHcloud(b, documents)
	case NetBox:
		return readNetBox(b, documents)
	}
	b.listing.Format = own
	return readOwn(b, documents)
}

// shapeOf tells the formats apart. It returns "" for an empty list, which could be any, and JSON for Curator's.
func shapeOf(document value) (Format, error) {
	if document.isList() {
		document = document.first()
		if document == nil {
			return "", nil
		}
		if !document.isObject() {
			return JSON, nil
		}
	}
	if document.isNull() {
		return "", nil
	}
	switch o := document.object(); {
	case o.has("_meta") || o.at("all.children").isList():
		return Ansible, nil
	case o.has("Reservations") || o.has("Instances") || o.has("InstanceId"):
		return EC2, nil
	case o.get("servers").isList() || o.get("server_type").isObject():
		return Hcloud, nil
	case o.get("results").isList() || o.get("device_type").isObject():
		return NetBox, nil
	case o.get("machines").isList() || o.get("nodes").isList():
		return JSON, nil
	case slices.ContainsFunc(o.values, func(group value) bool { return group.object().get("hosts").isList() }):
		return Ansible, nil
	case !document.isObject():
		return "", errors.New("this is not a list of machines; check what produces it, or give --format")
	}
	return JSON, nil
}

// entries yields the machines of the documents, each with its place. A document is a list of them, an object with
// that list under one of the keys, or a single one.
func entries(documents []value, noun string, keys ...string) iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		n := 0
		for _, document := range documents {
			o := document.object()
			for _, key := range keys {
				if list := o.get(key); list.isList() {
					document = list
					break
				}
			}
			items := document.items()
			if document.isObject() {
				items = slices.Values([]value{document})
			}
			for item := range items {
				n++
				if !yield(noun+" "+strconv.Itoa(n), item) {
					return
				}
			}
		}
	}
}

// addFrom adds e with the fields that the operator named, which lookup finds.
func (b *builder) addFrom(e entry, lookup func(path string) field) error {
	if b.opts.NameField != "" {
		e.name = lookup(b.opts.NameField)
	}
	for _, l := range b.opts.Labels {
		e.named = append(e.named, lookup(l.Field))
	}
	return b.add(e)
}

// nameSet gathers the names of unused fields, up to a number that is still of use to a reader.
type nameSet []string

func (s *nameSet) add(name string) {
	if len(*s) < 100 && !slices.Contains(*s, name) {
		*s = append(*s, name)
	}
}

// readOwn reads Curator's format: a list of objects whose keys are named as a table's columns are.
func readOwn(b *builder, documents []value) error {
	var c columns
	var unused nameSet
	var unlisted []int // the unused keys of c that have had no value yet
	for where, item := range entries(documents, "entry", "machines", "nodes") {
		o := item.object()
		if !slices.Equal(o.keys, c.names) || c.names == nil {
			c = findColumns(o.keys, b.opts)
			unlisted = c.unused()
		}
		// In YAML's flow style, a missing space or a comma turns a password into a key without a value.
		unlisted = slices.DeleteFunc(unlisted, func(i int) bool {
			if o.values[i].isNull() {
				return false
			}
			unused.add(o.keys[i])
			return true
		})
		if err := addOwn(b, where, item, o, c); err != nil {
			return err
		}
	}
	b.listing.Unused = unused
	return nil
}

func addOwn(b *builder, where string, item value, o object, c columns) error {
	if !item.isObject() {
		return b.problem(fmt.Errorf(`%s is not a machine; write each as an object, such as {"name": "web-1"}`, where))
	}
	if err := c.checkRepeats(); err != nil {
		return b.problem(fmt.Errorf("%s: the key %w", where, err))
	}
	if c.name < 0 && b.opts.NameField == "" {
		return b.problem(fmt.Errorf(`%s has no "name"; add one, choose another field with --name-field, or check that this is a list of machines`, where))
	}
	e := c.entry(where,
		func(i int) field { return o.values[i].field(o.keys[i]) },
		func(i int) []pair { return o.values[i].pairs(o.keys[i]) })
	e.named = nil // these may be paths, which columns are not
	return b.addFrom(e, func(path string) field { return o.find(path).field(path) })
}
