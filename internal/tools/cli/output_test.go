package cli

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestJSONHoldsNoControlCharacters(t *testing.T) {
	const text = "a\x1b\x7f\u0080\u009b2J\u009f ü£<\\"
	var out strings.Builder
	if err := writeJSON(&out, text); err != nil {
		t.Fatal(err)
	}
	if want := `"a\u001b\u007f\u0080\u009b2J\u009f ü£<\\"` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != text {
		t.Errorf("it reads back as %q, with error %v", back, err)
	}
}

func TestCSVCellsHoldNoFormula(t *testing.T) {
	for cell, want := range map[string]string{
		"a=b;c-d": "a=b;c-d", "=1+1": "'=1+1", "'a": "''a", "x;=1+1;": "x;'=1+1;", "-x;;@a;'b": "'-x;;'@a;''b", "x\t+1": "x\t'+1",
	} {
		if got := guardFormulas(cell); got != want {
			t.Errorf("%q became %q, want %q", cell, got, want)
		}
	}
}
