package labels_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/nodecurator/nodecurator/labels"
)

func TestParsePatch(t *testing.T) {
	got, err := labels.ParsePatch([]string{"k=v", "K=v-", "gone-", "a--", "b-=c"})
	if err != nil {
		t.Fatal(err)
	}
	want := labels.Patch{Upsert: []labels.Label{{"k", "v"}, {"K", "v-"}, {"b-", "c"}}, Delete: []string{"gone", "a-"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for args, want := range map[string]string{
		"rack":    "KEY- to delete",
		"-":       "key is empty",
		"a=":      "value is empty",
		"a/b-":    "curator-kube",
		"a=1 a=1": `"a" is set twice`,
		"a- a-":   `"a" is deleted twice`,
		"a- a=1":  `"a" is both set and deleted`,
	} {
		_, err := labels.ParsePatch(strings.Fields(args))
		wantError(t, err, want)
	}
}

func TestTheLimitIsOnTheResult(t *testing.T) {
	full := make(map[string]string)
	for i := range 128 {
		full[fmt.Sprint("k", i)] = "v"
	}
	add := []labels.Label{{"new", "v"}}
	if _, err := (labels.Patch{Upsert: add}).Apply(full); !errors.Is(err, labels.ErrTooMany) {
		t.Errorf("a 129th label gives %v", err)
	}
	for _, c := range []struct {
		patch labels.Patch
		want  int
	}{
		{labels.Patch{Upsert: add, Delete: []string{"k0"}}, 128},
		{labels.Patch{Upsert: []labels.Label{{"k0", "other"}}}, 128},
		{labels.Patch{Upsert: add, Replace: true}, 1},
	} {
		if got, err := c.patch.Apply(full); err != nil || len(got) != c.want {
			t.Errorf("%+v gives %d labels, %v; want %d", c.patch, len(got), err, c.want)
		}
	}
}

func TestApplyProperties(t *testing.T) {
	keys := []string{"a", "A", "a-", "b", "c", "d"}
	key, value := rapid.SampledFrom(keys), rapid.SampledFrom([]string{"1", "2"})
	rapid.Check(t, func(t *rapid.T) {
		current := rapid.MapOf(key, value).Draw(t, "current")
		upsert := rapid.MapOfN(key, value, 0, 3).Draw(t, "upsert")
		patch := labels.Patch{Delete: rapid.SliceOfN(key, 0, 2).Draw(t, "delete"), Replace: rapid.Bool().Draw(t, "replace")}
		for _, k := range slices.Sorted(maps.Keys(upsert)) {
			patch.Upsert = append(patch.Upsert, labels.Label{Key: k, Value: upsert[k]})
		}
		named := slices.AppendSeq(slices.Clone(patch.Delete), maps.Keys(upsert))
		slices.Sort(named)
		repeats := len(named) != len(slices.Compact(named))

		before := maps.Clone(current)
		got, err := patch.Apply(current)
		if !maps.Equal(before, current) {
			t.Fatal("Apply changed its argument")
		}
		if (err != nil) != repeats || errors.Is(err, labels.ErrTooMany) {
			t.Fatalf("got %v, with a repeated key = %v", err, repeats)
		}
		if repeats {
			return
		}
		for _, k := range keys {
			want, set := upsert[k]
			if !set && !patch.Replace && !slices.Contains(patch.Delete, k) {
				want = current[k]
			}
			if v, ok := got[k]; v != want || ok != (want != "") {
				t.Fatalf("%s is %q, want %q", k, v, want)
			}
		}
		if again, err := patch.Apply(got); err != nil || !maps.Equal(again, got) {
			t.Fatalf("a second Apply gives %v, %v; want %v", again, err, got)
		}
		got["fresh"] = "v"
		if !maps.Equal(before, current) {
			t.Fatal("the result shares its argument's map")
		}
	})
}
