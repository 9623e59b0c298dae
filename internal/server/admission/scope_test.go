package admission

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

func scopedUser() Caller {
	return UserCaller(&storagev1.User{Name: "ann", Role: storagev1.UserRole_USER_ROLE_OPERATOR, Scope: &storagev1.Scope{Selector: "!other"}})
}

// alter gives a field a value that it did not have.
func alter(m protoreflect.Message, f protoreflect.FieldDescriptor) {
	switch kind := f.Kind(); {
	case f.IsList():
		list := m.Mutable(f).List()
		list.Append(list.NewElement())
	case kind == protoreflect.MessageKind:
		m.Mutable(f)
	case kind == protoreflect.BoolKind:
		m.Set(f, protoreflect.ValueOf(true))
	case kind == protoreflect.Uint64Kind:
		m.Set(f, protoreflect.ValueOf(uint64(7)))
	case kind == protoreflect.Int64Kind:
		m.Set(f, protoreflect.ValueOf(int64(7)))
	case kind == protoreflect.Fixed32Kind || kind == protoreflect.Uint32Kind:
		m.Set(f, protoreflect.ValueOf(uint32(7)))
	case kind == protoreflect.StringKind:
		m.Set(f, protoreflect.ValueOf("altered"))
	case kind == protoreflect.BytesKind:
		m.Set(f, protoreflect.ValueOf([]byte("altered")))
	default:
		m.Set(f, protoreflect.ValueOfEnum(7))
	}
}

// A handler that changes more than its action is for must be stopped here.
func TestEveryFieldOfANodeHasItsActions(t *testing.T) {
	fields := (&storagev1.Node{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		if _, decided := changedBy[f.Name()]; !decided {
			t.Errorf("decide which actions may change the field %s, and add it to changedBy", f.Name())
			continue
		}
		before := record(node.Up, 1)
		after := before.Clone()
		alter(after.ProtoReflect(), f)
		for action, own := range map[UserActions]protoreflect.Name{MayLabel: "labels", MayAnnotate: "annotations", MayCapacity: "capacity", MayHold: "", MayDelete: "", MayTicket: "", 0: ""} {
			err := withinScope(Write{Request: &Request{Caller: scopedUser(), Needs: action}, Before: before, After: after})
			if (fault.ReasonOf(err) == fault.Denied) == (f.Name() == own) {
				t.Errorf("the action %q changing %s: %v", action, f.Name(), err)
			}
		}
	}
}

func TestOnlySomeActionsMakeOrDeleteARecord(t *testing.T) {
	expected := record(node.Expected, 0)
	expected.Key = nil
	for name, c := range map[string]struct {
		before, after *node.Node
		by            UserActions
	}{
		"a new EXPECTED one": {nil, expected, MayImport},
		"a new UP one":       {nil, record(node.Up, 1), 0},
		"an EXPECTED one":    {expected, nil, MayImport | MayDelete},
		"a NEW one":          {record(node.Pending, 1), nil, MayApprove | MayDelete},
		"an UP one":          {record(node.Up, 1), nil, MayDelete},
	} {
		for _, a := range nodeview.Actions() {
			err := withinScope(Write{Request: &Request{Caller: scopedUser(), Needs: SetOf(a)}, Before: c.before, After: c.after})
			if (err == nil) != (c.by&SetOf(a) != 0) {
				t.Errorf("%s, by %v: %v", name, a, err)
			}
		}
	}
}
