package fleet

import (
	"slices"
	"testing"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestUnknownKeys(t *testing.T) {
	var all []*curatorv1.Node
	for _, key := range []string{"team", "rack", "racks", "environment", "state", "x"} {
		all = append(all, &curatorv1.Node{Labels: &curatorv1.NodeLabels{Pairs: []*curatorv1.NodeLabels_Pair{{Key: key, Value: "1"}}}})
	}
	for text, want := range map[string][]UnknownKey{
		"team!=a,!rack":            nil,
		"tema=a":                   nil,
		"!spare":                   {{"spare", "", true}},
		"team!=a,!spare":           {{"spare", "", true}},
		"rack,!spare,!y":           {{"spare", "", false}, {"y", "", false}},
		"rack=1,tema!=a":           {{"tema", "team", true}},
		"rack=1,TEAM notin (a)":    {{"TEAM", "team", true}},
		"rack=1,!tam,!teams,!teem": {{"tam", "team", true}, {"teams", "team", true}, {"teem", "team", true}},
		"rack=1,!etma":             {{"etma", "", false}},
		"rack=1,!Racks":            {{"Racks", "racks", true}},
		"rack=1,!nevironmetn":      {{"nevironmetn", "environment", true}},
		"rack=1,!neviornmetn":      {{"neviornmetn", "", false}},
	} {
		selector, err := labels.ParseSelector(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := UnknownKeys(selector, all); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}
