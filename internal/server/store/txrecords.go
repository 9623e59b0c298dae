package store

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
)

var errKeyTaken = fault.New(fault.Taken, "that key belongs to another node or user; make a new one")

func (tx *Tx) record(id recordID) proto.Message {
	if record, changed := tx.batch.records[id]; changed {
		return record
	}
	return tx.mirror.records[id.table][id.name]
}

func (tx *Tx) allRecords(t table) map[string]proto.Message {
	all := map[string]proto.Message{}
	maps.Copy(all, tx.mirror.records[t])
	for id, record := range tx.batch.records {
		if id.table == t {
			setOrDelete(all, id.name, record)
		}
	}
	return all
}

func (tx *Tx) countRecords(t table) int {
	count := len(tx.mirror.records[t])
	for id, record := range tx.batch.records {
		switch committed := tx.mirror.records[t][id.name] != nil; {
		case id.table != t:
		case record != nil && !committed:
			count++
		case record == nil && committed:
			count--
		}
	}
	return count
}

// stage notes a record's new value. Nil deletes it.
func (tx *Tx) stage(id recordID, record proto.Message) {
	if tx.records == nil {
		tx.records = map[recordID]proto.Message{}
	}
	tx.records[id] = record
}

// finishRecords encodes the records that differ, and returns them for history.
func (tx *Tx) finishRecords() (edits []RecordEdit) {
	for id, after := range tx.records {
		if before := tx.record(id); !proto.Equal(before, after) {
			tx.put(id.storeKey(), after)
			edits = append(edits, RecordEdit{Kind: id.table.kind(), Name: id.name, Before: id.table.summary(before), After: id.table.summary(after), Old: before, New: after})
		}
	}
	return edits
}
