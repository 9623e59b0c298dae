package listing

import (
	"errors"
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nodecurator/nodecurator/internal/node"
)

// TestMain seeds the properties. -rapid.seed on the command line picks other cases.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestConversions(t *testing.T) {
	for _, c := range []struct{ text, label, name string }{ // "" is a refusal
		{"ProLiant DL380 Gen9", "ProLiant-DL380-Gen9", "proliant-dl380-gen9"},
		{"Zürich", "Zurich", "zurich"},
		{"Zu\u0308rich", "Zurich", "zurich"},
		{"Straße / Łódź", "Strasse-Lodz", "strasse-lodz"},
		{"EPYC™ box", "EPYCTM-box", "epyctm-box"},
		{"Row 4 - left (top)", "Row-4-left-top", "row-4-left-top"},
		{"_web_1.Example.org.", "web_1.Example.org.", "web-1.example.org"},
		{"xn--bcher-kva", "xn--bcher-kva", "xn--bcher-kva"},
		{"ｗｅｂ１", "web1", "web1"},
		{"a-", "a-", "a"},
		{"two\nlines", "two-lines", ""},
		{"東京 1", "", ""},
		{"???", "", ""},
		{strings.Repeat("a", 64), "", ""},
		{strings.Repeat("a.", 127) + "a", "", ""},
	} {
		if got, err := labelText(c.text); got != c.label || (err != nil) != (c.label == "") {
			t.Errorf("labelText(%q) = %q, %v; want %q", c.text, got, err, c.label)
		}
		if got, err := nodeName(c.text); got != c.name || (err != nil) != (c.name == "") {
			t.Errorf("nodeName(%q) = %q, %v; want %q", c.text, got, err, c.name)
		}
	}
}

func TestQuantities(t *testing.T) {
	for _, c := range []struct{ resource, text, want, refusal string }{
		{"memory", "256 GiB", "256Gi", ""},
		{"memory", "256gb", "256G", ""},
		{"memory", "1,5 TB", "1.5T", ""},
		{"memory", "1\u202f024 MiB", "1024Mi", ""},
		{"memory", "1.048.576 KiB", "1048576Ki", ""},
		{"memory", "1,024.5 MB", "1024.5M", ""},
		{"memory", "17179869184", "17179869184", ""},
		{"memory", "128", "", "add the unit, as in 128Gi"},
		{"memory", "131072000", "", "add the unit"},
		{"memory", "512m", "", "write 512Mi"},
		{"memory", "1.234 GB", "", "write 1234 for the whole number or 1.2340"},
		{"memory", "1,024", "", "ambiguous"},
		{"memory", "8 x 16GB", "", "not a quantity"},
		{"memory", "16 gigs", "", "unknown unit"},
		{"cpu", "500m", "500m", ""},
		{"cpu", "0.125", "0.125", ""},
		{"cpu", "３２ vCPUs", "32", ""},
		{"cpu", "1.024E+03", "1024", ""},
		{"cpu", "2.4 GHz", "", "not a number of processors"},
		{"cpu", "-1", "", "not a quantity"},
		{"cpu", "1.2.3", "", "not a number"},
		{"cpu", "2 16", "", "not a number"},
		{"disk", "2E", "2E", ""},
		{"disk", strings.Repeat("9", 33), "", "longer than 32"},
	} {
		got, err := quantity(c.resource, c.text, "", true)
		if c.refusal != "" {
			wantError(t, err, c.refusal)
		} else if got != c.want {
			t.Errorf("%s %q is %q, %v; want %q", c.resource, c.text, got, err, c.want)
		}
	}
	if got, err := quantity("cpu", "1.234", "", false); got != "1.234" {
		t.Errorf("outside a spreadsheet, 1.234 is %q, %v", got, err)
	}
}

// A machine that the server refused would stop an apply half way.
func TestServerAcceptsWhateverIsConverted(t *testing.T) {
	text := rapid.OneOf(
		rapid.String(),
		rapid.StringMatching(`[a-cA-C0-9_. üß™/:%-]{0,70}`),
		rapid.StringMatching(`[0-9.,]{1,8} ?(m|k|Gi|GB|E|e9)?`),
		rapid.StringMatching(`([a-z]{60}\.){0,5}x`),
		rapid.StringMatching(`(fe80::1|10\.0\.0\.1)(%eth0|/24)?`),
	)
	rapid.Check(t, func(t *rapid.T) {
		draw := func(what string) field { return field{text: trim(text.Draw(t, what))} }
		b := newBuilder(Options{})
		for _, e := range []entry{
			{name: draw("name")},
			{name: field{text: "instance-parts"}, address: draw("address"), externalID: draw("id"), instanceType: draw("type")},
			{name: field{text: "label-parts"}, labels: []pair{{key: draw("key").text, field: draw("value")}, {key: draw("key").text, field: draw("value")}}},
			{name: field{text: "capacity-parts"}, capacity: []pair{{key: draw("resource").text, field: draw("quantity")}}},
		} {
			e.echo = rapid.Bool().Draw(t, "echo")
			if err := b.add(e); err != nil {
				t.Fatal(err)
			}
		}
		for _, m := range b.listing.Machines {
			if _, err := node.ParseMachine(m.ImportMachinesRequest_Machine); err != nil {
				t.Fatalf("%v: %v", m, err)
			}
			if again, _ := nodeName(m.GetName()); again != m.GetName() {
				t.Fatalf("the name %q changes again, to %q", m.GetName(), again)
			}
		}
	})
}
