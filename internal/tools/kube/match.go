package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A Node belongs to the record that has its name or whose id it is stamped with. Failing that, it belongs to the record
// with which it shares a clue that no other Node and no other record has. Any other shared clue is a doubt.

// canHaveNode reports whether rec is of a machine that is, or may come to be, in service. Anyone with a ticket chooses
// the name and the clues of an unapproved record.
func canHaveNode(rec *curatorv1.Node) bool { return !gone(rec) && !member(rec) && !unvouched(rec) }

// ofNode returns the Node called name with its record. The Subject is empty if there is no such Node.
func (x *index) ofNode(name string) Subject {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if kn := x.nodes[name]; kn != nil {
		return x.matchNode(kn)
	}
	return Subject{}
}

// ofRecord returns the record called name with its Node. The Subject is empty if there is no such record.
func (x *index) ofRecord(name string) Subject {
	x.mu.RLock()
	defer x.mu.RUnlock()
	rec := x.records[name]
	if rec == nil {
		return Subject{}
	}
	if kn := cmp.Or(x.claimed(rec), x.nodes[x.recognisedNode(name)]); kn != nil {
		switch s := x.matchNode(kn); {
		case s.Record == rec:
			return s
		case canHaveNode(rec):
			return Subject{Record: rec, Doubt: s.Doubt}
		}
	}
	s := Subject{Record: rec}
	if canHaveNode(rec) {
		s.Doubt = doubt(x.recordClues.byName[name], x.nodeClues, "Node", x.recognisedRecord)
	}
	return s
}

func (x *index) matchNode(kn *corev1.Node) Subject {
	switch claims := x.claims(kn); len(claims) {
	case 1:
		s := Subject{Node: kn, Record: claims[0]}
		if first := x.claimed(s.Record); first != kn {
			s.Sibling = first.Name
		}
		return s
	case 2:
		return Subject{Node: kn, Record: claims[0], Doubt: fmt.Sprintf(
			"Node %s has the name of one record and the stamp of another, %s; delete the wrong record, or remove the Node's annotation %s to go by its name",
			kn.Name, claims[1].GetName(), recordIDAnnotation)}
	}
	if rec := x.records[x.recognisedRecord(kn.Name)]; rec != nil {
		return Subject{Node: kn, Record: rec}
	}
	if rec := x.stampedBy(kn); rec != nil {
		return Subject{Node: kn, Record: rec}
	}
	if why := doubt(x.nodeClues.byName[kn.Name], x.recordClues, "record", x.recognisedNode); why != "" {
		return Subject{Node: kn, Doubt: why}
	}
	return Subject{Node: kn, Record: cmp.Or(x.records[kn.Name], x.byID[stampedID(kn)])}
}

// claims returns the records that can have a Node and that kn names: by its own name, and then by its stamp.
func (x *index) claims(kn *corev1.Node) []*curatorv1.Node {
	named := slices.Compact([]*curatorv1.Node{x.records[kn.Name], x.byID[stampedID(kn)]})
	return slices.DeleteFunc(named, func(rec *curatorv1.Node) bool { return !canHaveNode(rec) })
}

// claimed returns the Node of rec's name, or else the first that has its stamp, or nil.
func (x *index) claimed(rec *curatorv1.Node) *corev1.Node {
	if kn, stamped := x.nodes[rec.GetName()], x.stamped[rec.GetId()]; kn != nil || len(stamped) == 0 {
		return kn
	}
	return x.nodes[slices.Min(slices.Collect(maps.Keys(x.stamped[rec.GetId()])))]
}

// stampedBy returns the record whose id kn is stamped with, unless that is a member's.
func (x *index) stampedBy(kn *corev1.Node) *curatorv1.Node {
	if rec := x.byID[stampedID(kn)]; !member(rec) {
		return rec
	}
	return nil
}

// recognisedRecord returns the name of the record that a clue gives to a Node, or "".
func (x *index) recognisedRecord(node string) string {
	if record := strongest(node, x.nodeClues, x.recordClues); x.recognised(node, record) {
		return record
	}
	return ""
}

// recognisedNode returns the name of the Node that a clue gives to a record, or "".
func (x *index) recognisedNode(record string) string {
	if node := strongest(record, x.recordClues, x.nodeClues); x.recognised(node, record) {
		return node
	}
	return ""
}

// recognised reports whether the strongest clue of each points to the other, and no name or stamp says otherwise.
func (x *index) recognised(node, record string) bool {
	kn := x.nodes[node]
	return kn != nil && record != "" && len(x.claims(kn)) == 0 && x.stampedBy(kn) == nil &&
		strongest(node, x.nodeClues, x.recordClues) == record && strongest(record, x.recordClues, x.nodeClues) == node
}

// strongest returns the free name on the other side that has the strongest unique clue of name, or "".
func strongest(name string, own, other clueTable) string {
	for _, c := range own.byName[name] {
		if own.free[c][name] && own.count[c.fact()] == 1 && other.count[c.fact()] == 1 {
			for match := range other.free[c] {
				return match
			}
		}
	}
	return ""
}

// doubt names those of the other side that have one of the clues and no partner, or is empty. It looks at only a few,
// and names none if there are more, so that its words do not depend on the order of a map.
func doubt(clues []clue, other clueTable, noun string, partner func(name string) string) string {
	const most = 4
	for _, c := range clues {
		var names []string
		for name := range other.free[c] {
			if partner(name) == "" {
				names = append(names, name)
			}
			if len(names) > most {
				break
			}
		}
		slices.Sort(names)
		who := noun + "s " + strings.Join(names, ", ")
		switch {
		case len(names) == 0:
			continue
		case len(names) == 1:
			who = noun + " " + names[0]
		case len(names) > most:
			who = fmt.Sprintf("more than %d %ss", most, noun)
		}
		return fmt.Sprintf("it shares its %s with %s, but so do others, or another record has a claim; "+
			"to settle it, annotate the Node with %s=RECORD_ID", c.kind, who, recordIDAnnotation)
	}
	return ""
}
