package main

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	_ "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// compiled returns the descriptors in this binary, in no fixed order, with comments on the enum NodeState and on
// its first value.
func compiled(t *testing.T) *bytes.Reader {
	t.Helper()
	var set descriptorpb.FileDescriptorSet
	protoregistry.GlobalFiles.RangeFiles(func(f protoreflect.FileDescriptor) bool {
		file := protodesc.ToFileDescriptorProto(f)
		if f.Path() == "curator/v1/node.proto" {
			file.SourceCodeInfo = &descriptorpb.SourceCodeInfo{Location: []*descriptorpb.SourceCodeInfo_Location{
				{Path: []int32{5, 0}, Span: []int32{0, 0, 0}, LeadingComments: new(" A <state>.\n\n   NEW -> *\n   UP\n")},
				{Path: []int32{5, 0, 2, 0}, Span: []int32{0, 0, 0}, LeadingComments: new(" One | two,\n and _three_.\n")},
			}}
		}
		set.File = append(set.File, file)
		return true
	})
	encoded, err := proto.Marshal(&set)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.NewReader(encoded)
}

func TestThePage(t *testing.T) {
	text, err := generate(compiled(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"| [Watch](#watch) | `WATCH` | yes, it changes nothing |\n",
		"| [Register](#register) | `ENROL` | yes |\n",
		"| [AddUser](#adduser) | `ADMINISTER` | no |\n",
		"[WatchRequest](#watchrequest) → a stream of [WatchEvent](#watchevent).",
		"| `pairs` | 1 | repeated [NodeLabels.Pair](#nodelabelspair) |  |\n",
		"| `detected_capacity` | 11 | map of string to string |  |\n",
		"| `create_time` | 16 | google.protobuf.Timestamp |  |\n",
		"| `all` | 2 | bool | One of `nodes`. |\n",
		"### WatchEvent.Progress\n",
		"### CommitRequest\n\nNo fields.\n",
		"### NodeState\n\nA \\<state>.\n\n```\n  NEW -> *\n  UP\n```\n",
		"| `NODE_STATE_UNSPECIFIED` | 0 | One \\| two, and \\_three_. |\n",
	} {
		if !bytes.Contains(text, []byte(want)) {
			t.Errorf("the page lacks %q", want)
		}
	}
	for _, private := range []string{"BackupRecord", "DetectedCapacityEntry"} {
		if bytes.Contains(text, []byte(private)) {
			t.Errorf("the page has %s", private)
		}
	}
	for range 5 {
		if again, err := generate(compiled(t)); err != nil || !bytes.Equal(text, again) {
			t.Fatalf("another run differs, with error %v", err)
		}
	}
}

// The pipe is empty when buf has failed.
func TestNoDescriptorsMakeNoPage(t *testing.T) {
	if _, err := generate(strings.NewReader("")); err == nil {
		t.Error("got no error")
	}
}
