package identity

import (
	"bytes"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func sampleTicket() *Ticket {
	return &Ticket{Endpoints: []string{"Node-1.example:7835", "[2001:db8::1]:7835"}, CA: Fingerprint{1, 2, 3}, secret: [secretSize]byte{4, 5, 6}}
}

// Tickets sit in provisioning scripts across upgrades, so their form and their id must never change.
func TestTicketFormIsStable(t *testing.T) {
	const word, id = "curator1aebagaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaibigaaaaaaaaaaaaaaaaaaaaaaaaaaae433emuwtcltfpbqw24dmmu5doobtguwfwmrqgaytuzdcha5dumk5hi3tqmzvxmxhpgy", "f93eeba007fe"
	if ticket := sampleTicket(); ticket.Encode() != word || ticket.ID() != id {
		t.Errorf("got %s with id %s", ticket.Encode(), ticket.ID())
	}
}

func TestTicketsSurvivePasting(t *testing.T) {
	want := NewTicket(NewKey().Fingerprint(), sampleTicket().Endpoints)
	word := want.Encode()
	if !regexp.MustCompile(`^[a-z0-9]+$`).MatchString(word) {
		t.Errorf("%q needs quoting", word)
	}
	for _, pasted := range []string{
		word, " " + word + "\r\n", "\ufeff" + word + "\n", `"` + word + `"`, "'" + word + "'", "`" + word + "`", "“" + word + "”",
		strings.ToUpper(word), word[:70] + "\n  " + word[70:], word[:70] + "\u200b\u00ad" + word[70:] + "\u00a0",
	} {
		if got, err := ParseTicket(pasted); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %v, %v", pasted, got, err)
		}
	}
	if bytes.Equal(NewTicket(want.CA, want.Endpoints).SecretHash(), want.SecretHash()) {
		t.Error("two tickets share a secret")
	}
}

func TestAMangledTicketIsNeverAnotherTicket(t *testing.T) {
	want := sampleTicket()
	word := want.Encode()
	mangled := []string{word + word, word + ".", "--ticket=" + word}
	for i := range word {
		mangled = append(mangled, word[:i], word[:i]+word[i+1:])
		for _, c := range []string{"a", "7", "0", "\xff"} {
			mangled = append(mangled, word[:i]+c+word[i+1:], word[:i]+c+word[i:])
		}
	}
	for _, text := range mangled {
		// A change to the unused bits at the end leaves the ticket as it was.
		switch got, err := ParseTicket(text); {
		case err == nil && !reflect.DeepEqual(got, want):
			t.Errorf("%q is read as another ticket", text)
		case err != nil && strings.Contains(err.Error(), word[60:70]):
			t.Errorf("the error quotes the secret: %v", err)
		}
	}
	_, err := ParseTicket(word[:len(word)-8])
	wantError(t, err, "copy the whole ticket again")
	_, err = ParseTicket(want.ID())
	wantError(t, err, "curatorctl ticket create")
}
