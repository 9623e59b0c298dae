package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Message is the stored form of a record.
type Message interface {
	comparable
	proto.Message
}

// Table describes a kind of record. Once [Define] has it, records of that kind are mirrored, written in batches,
// backed up, restored and entered in history. Nodes and the cluster's own record have code of their own.
type Table[R Message] struct {
	// Kind is the word for one record, such as "ticket". The keys start with its plural.
	Kind string
	// Name returns what tells a record from the others in its table.
	Name func(R) string
	// Level is the feature level that storing such a record needs.
	Level node.FeatureLevel

	// The rest is optional.

	// Summary describes a record for history. It must leave out secrets.
	Summary func(R) string
	// Routine says that running the fleet makes such records, so a database that takes no more data still takes them.
	Routine bool
	// Limit is how many records users may store. It does not bind the cluster, so that a rescue always works.
	Limit int
	// Admit says whether a caller may make a change. before or after is nil where there is no record.
	Admit func(request *admission.Request, before, after R) error
	// Key returns the fingerprint with which the record's holder calls. No two records or nodes share one.
	Key func(R) []byte
	// Caller returns the user who calls with that key. The mirror keeps the result with each version of the record.
	Caller func(R) admission.Caller
	// OnNodeChange keeps the table in step with a node, in the same transaction.
	OnNodeChange func(*Tx, *Table[R], NodeEdit) error
}

// table is what the store needs of a [Table], whatever its type of record.
type table interface {
	kind() string
	prefix() string
	routine() bool
	newRecord() proto.Message
	// These take nil for no record.
	summary(proto.Message) string
	key(proto.Message) identity.Fingerprint
	caller(proto.Message) admission.Caller
	followNode(*Tx, NodeEdit) error
}

// tables is complete once the program's packages are initialized.
var tables []table

// Define adds a table to the store. Call it to initialize a package variable.
func Define[R Message](t Table[R]) *Table[R] {
	tables = append(tables, &t)
	return &t
}

// recordID names a record of a table.
type recordID struct {
	table table
	name  string
}

// parseRecordKey reports false for a key of no table.
func parseRecordKey(key string) (recordID, bool) {
	for _, t := range tables {
		if name, ok := strings.CutPrefix(key, t.prefix()); ok {
			return recordID{t, name}, true
		}
	}
	return recordID{}, false
}

func (id recordID) storeKey() string { return id.table.prefix() + id.name }

func (t *Table[R]) kind() string   { return t.Kind }
func (t *Table[R]) routine() bool  { return t.Routine }
func (t *Table[R]) prefix() string { return dataKeys + t.Kind + "s/" }

func (t *Table[R]) newRecord() proto.Message {
	var none R
	return none.ProtoReflect().Type().New().Interface()
}

func (t *Table[R]) summary(m proto.Message) string {
	if m == nil || t.Summary == nil {
		return ""
	}
	return t.Summary(m.(R))
}

func (t *Table[R]) key(m proto.Message) (key identity.Fingerprint) {
	if m != nil && t.Key != nil {
		copy(key[:], t.Key(m.(R)))
	}
	return key
}

func (t *Table[R]) caller(m proto.Message) admission.Caller {
	if m == nil || t.Caller == nil {
		return admission.Caller{}
	}
	return t.Caller(m.(R))
}

func (t *Table[R]) followNode(tx *Tx, e NodeEdit) error {
	if t.OnNodeChange == nil {
		return nil
	}
	return t.OnNodeChange(tx, t, e)
}

// Reader is a [Mirror] or a [Tx]. The records that it gives are shared, and must not be changed.
type Reader interface {
	record(recordID) proto.Message
	allRecords(table) map[string]proto.Message
}

// Get returns the record of that name, or nil.
func (t *Table[R]) Get(from Reader, name string) R {
	record, _ := from.record(recordID{t, name}).(R)
	return record
}

// Latest is [Table.Get] with what the change itself has put or deleted.
func (t *Table[R]) Latest(tx *Tx, name string) R {
	if staged, ok := tx.records[recordID{t, name}]; ok {
		record, _ := staged.(R)
		return record
	}
	return t.Get(tx, name)
}

// Names returns the name of every record, in no order.
func (t *Table[R]) Names(from Reader) []string { return slices.Collect(maps.Keys(from.allRecords(t))) }

// All returns every record, by name.
func (t *Table[R]) All(from Reader) []R {
	byName := from.allRecords(t)
	all := make([]R, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[name].(R))
	}
	return all
}

// Put stores a record, which must not be changed afterwards.
func (t *Table[R]) Put(tx *Tx, record R) error {
	var none R
	id := recordID{t, t.Name(record)}
	before := t.Get(tx, id.name)
	if err := cmp.Or(t.admit(tx, before, record), tx.UseFeature(t.Level)); err != nil {
		return err
	}
	if before == none && t.Limit > 0 && tx.request.Caller.Kind == admission.User && tx.countRecords(t) >= t.Limit {
		return fault.New(fault.Limit, "there are %d %ss, which is the limit; revoke some first", t.Limit, t.Kind)
	}
	if key := t.key(record); !key.IsZero() && key != t.key(tx.record(id)) && tx.keyKnown(key) {
		return errKeyTaken
	}
	tx.stage(id, record)
	return nil
}

// Delete removes the record of that name, if there is one.
func (t *Table[R]) Delete(tx *Tx, name string) error {
	var none R
	before := t.Latest(tx, name)
	if before == none {
		return nil
	}
	if err := t.admit(tx, before, none); err != nil {
		return err
	}
	tx.stage(recordID{t, name}, nil)
	return nil
}

func (t *Table[R]) admit(tx *Tx, before, after R) error {
	if t.Admit == nil {
		return nil
	}
	return t.Admit(&tx.request.Request, before, after)
}

// Add puts a record in a snapshot.
func (t *Table[R]) Add(to *Snapshot, record R) {
	to.others[recordID{t, t.Name(record)}.storeKey()] = wire.Marshal(record)
}

// Rewrite lets change edit each record of a snapshot.
func (t *Table[R]) Rewrite(in *Snapshot, change func(R)) error {
	for key, value := range in.others {
		if !strings.HasPrefix(key, t.prefix()) {
			continue
		}
		record := t.newRecord().(R)
		if err := proto.Unmarshal(value, record); err != nil {
			return err
		}
		change(record)
		in.others[key] = wire.Marshal(record)
	}
	return nil
}
