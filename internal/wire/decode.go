package wire

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Most of a watcher's time goes into decoding nodes, and most of that into three allocations for each label. This
// decoder makes one string for a node and one array for its labels. It reads only those fields, in their usual
// form, and leaves all else to protobuf.

// NodesField is the number of the list of nodes, in WatchEvent and in ListNodesResponse alike.
const NodesField = 1

const (
	varint = uint64(protowire.VarintType)
	sized  = uint64(protowire.BytesType)

	nodesTag = NodesField<<3 | sized
	// relabelledTag is that of the node in SetNodeLabelsResponse.
	relabelledTag = 10<<3 | sized

	idTag      = 1<<3 | sized
	stateTag   = 5<<3 | varint
	labelsTag  = 6<<3 | sized
	nameTag    = 10<<3 | sized
	versionTag = 11<<3 | varint

	pairTag = 1<<3 | sized

	keyTag    = 1<<3 | sized
	valueTag  = 2<<3 | sized
	sourceTag = 10<<3 | varint
)

// field is one field of an encoded message, which ends at end. It has a number, or else a value from start on.
type field struct {
	tag, number uint64
	start, end  int
}

// nextField reads the field at an offset of b. It reports false for anything but a whole varint or sized field.
func nextField(b []byte, at int) (f field, ok bool) {
	if at+1 < len(b) && b[at]|b[at+1] < 0x80 {
		f.tag, f.number, f.start = uint64(b[at]), uint64(b[at+1]), at+2
	} else {
		var n, m int
		f.tag, n = protowire.ConsumeVarint(b[at:])
		if n < 0 {
			return f, false
		}
		f.number, m = protowire.ConsumeVarint(b[at+n:])
		if m < 0 {
			return f, false
		}
		f.start = at + n + m
	}
	f.end = f.start
	if f.tag&7 == sized && f.number <= uint64(len(b)-f.start) {
		f.end += int(f.number)
		return f, true
	}
	return f, f.tag&7 == varint
}

// Unmarshal does what proto.Unmarshal does, at less cost for the messages that bring the most nodes.
func Unmarshal(b []byte, m proto.Message) error {
	switch m := m.(type) {
	case *curatorv1.WatchEvent:
		if nodes, ok := splitNodes(b, nodesTag, m); ok {
			m.Nodes = nodes
			return nil
		}
	case *curatorv1.ListNodesResponse:
		if nodes, ok := splitNodes(b, nodesTag, m); ok {
			m.Nodes = nodes
			return nil
		}
	case *curatorv1.SetNodeLabelsResponse:
		if nodes, ok := splitNodes(b, relabelledTag, m); ok && len(nodes) == 1 {
			m.Node = nodes[0]
			return nil
		}
	}
	return proto.Unmarshal(b, m)
}

// splitNodes returns the nodes with that tag, and decodes the other fields into m. It fails for anything unusual.
func splitNodes(b []byte, tag uint64, m proto.Message) (decoded []*curatorv1.Node, ok bool) {
	var rest, scratch []byte
	for at := 0; at < len(b); {
		f, ok := nextField(b, at)
		if ok && f.tag == tag {
			n := &curatorv1.Node{}
			scratch, ok = decodeNode(b[f.start:f.end], n, scratch[:0])
			decoded = append(decoded, n)
		} else if ok {
			rest = append(rest, b[at:f.end]...)
		}
		at = f.end
		if !ok {
			return nil, false
		}
	}
	return decoded, proto.Unmarshal(rest, m) == nil
}

// decodeNode collects in rest the fields that it leaves to protobuf, and returns that buffer for the next node.
func decodeNode(b []byte, n *curatorv1.Node, rest []byte) (_ []byte, ok bool) {
	text := string(b)
	for at := 0; at < len(b); {
		f, ok := nextField(b, at)
		switch {
		case !ok:
		case f.tag == idTag:
			n.Id, ok = valid(text[f.start:f.end])
		case f.tag == nameTag:
			n.Name, ok = valid(text[f.start:f.end])
		case f.tag == stateTag:
			n.State = curatorv1.NodeState(f.number)
		case f.tag == versionTag:
			n.Version = f.number
		case f.tag == labelsTag:
			ok = n.Labels == nil && decodeLabels(b[f.start:f.end], text[f.start:f.end], n)
		default:
			rest = append(rest, b[at:f.end]...)
		}
		at = f.end
		if !ok {
			return rest, false
		}
	}
	return rest, proto.UnmarshalOptions{Merge: true}.Unmarshal(rest, n) == nil
}

// decodeLabels takes the same bytes twice, as b and as text.
func decodeLabels(b []byte, text string, n *curatorv1.Node) bool {
	count := 0
	for at := 0; at < len(b); count++ {
		f, ok := nextField(b, at)
		at = f.end
		if !ok || f.tag != pairTag {
			return false
		}
	}
	n.Labels = &curatorv1.NodeLabels{Pairs: make([]*curatorv1.NodeLabels_Pair, count)}
	pairs, at := make([]curatorv1.NodeLabels_Pair, count), 0
	for i := range pairs {
		p := &pairs[i]
		n.Labels.Pairs[i] = p
		whole, _ := nextField(b, at)
		for at = whole.start; at < whole.end; {
			f, ok := nextField(b[:whole.end], at)
			switch {
			case !ok:
			case f.tag == keyTag:
				p.Key, ok = valid(text[f.start:f.end])
			case f.tag == valueTag:
				p.Value, ok = valid(text[f.start:f.end])
			case f.tag == sourceTag:
				p.Source = curatorv1.Source(f.number)
			default:
				ok = false
			}
			at = f.end
			if !ok {
				return false
			}
		}
	}
	return true
}

func valid(s string) (string, bool) { return s, utf8.ValidString(s) }
