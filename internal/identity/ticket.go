package identity

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"unicode"
)

const (
	ticketPrefix = "curator1"
	secretSize   = 20
	// The secret of a successor's ticket ends in two marks, which leave 112 random bits.
	markSize = 3
	marksAt  = secretSize - 2*markSize
)

// Letters and digits only, so that a double click selects the whole ticket and no shell or URL needs it quoted.
var ticketEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Ticket tells a machine where a cluster is, how to recognise it, and how to be let in.
type Ticket struct {
	Endpoints []string
	CA        Fingerprint
	secret    [secretSize]byte
}

// NewTicket makes a ticket with a fresh secret.
func NewTicket(ca Fingerprint, endpoints []string) *Ticket {
	t := &Ticket{Endpoints: endpoints, CA: ca}
	must(rand.Read(t.secret[:]))
	return t
}

// NewSuccessorTicket is [NewTicket] for a cluster that has replaced its CA. A machine that knows only the cluster's
// first CA or its previous one can tell this ticket from another cluster's. The marks that say so are part of the secret,
// so that older agents read the ticket too.
func NewSuccessorTicket(ca Fingerprint, endpoints []string, first, previous Fingerprint) *Ticket {
	t := NewTicket(ca, endpoints)
	copy(t.secret[marksAt:], slices.Concat(t.mark(first), t.mark(previous)))
	return t
}

// Succeeds reports whether the ticket is from a cluster that had that CA before. It guards against a mix-up, and
// proves nothing: a ticket is trusted for where it was put.
func (t *Ticket) Succeeds(ca Fingerprint) bool {
	mark, marks := t.mark(ca), t.secret[marksAt:]
	return bytes.Equal(mark, marks[:markSize]) || bytes.Equal(mark, marks[markSize:])
}

func (t *Ticket) mark(predecessor Fingerprint) []byte {
	sum := sha256.Sum256(slices.Concat(predecessor[:], t.CA[:], t.secret[:marksAt]))
	return sum[:markSize]
}

// SecretHash returns what the cluster keeps in place of the secret.
func (t *Ticket) SecretHash() []byte {
	sum := sha256.Sum256(t.secret[:])
	return sum[:]
}

// ID names the ticket without giving it away.
func (t *Ticket) ID() string { return hex.EncodeToString(t.SecretHash()[:6]) }

// String keeps the secret out of logs and errors. [Ticket.Encode] is the form to hand out.
func (t Ticket) String() string { return "ticket " + t.ID() }

// Encode returns the ticket as one printable string, secret included: a prefix, then in base32 the CA's fingerprint,
// the secret, the endpoints between commas and a CRC-32 of these.
func (t *Ticket) Encode() string {
	body := slices.Concat(t.CA[:], t.secret[:], []byte(strings.Join(t.Endpoints, ",")))
	return ticketPrefix + ticketEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

// ParseTicket reads what [Ticket.Encode] wrote. It forgives what pasting adds: white space, line breaks, quotes and
// invisible marks. Its errors never quote the ticket.
func ParseTicket(text string) (*Ticket, error) {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool {
		return r == '`' || unicode.In(r, unicode.White_Space, unicode.Quotation_Mark, unicode.Cf)
	}), "")
	encoded, ok := strings.CutPrefix(strings.ToLower(text), ticketPrefix)
	if !ok {
		return nil, errors.New(`this is not a ticket: a ticket is what "curatorctl ticket create" prints, and starts with "` + ticketPrefix + `"`)
	}
	const endpointsAt = len(Fingerprint{}) + secretSize
	raw, err := ticketEncoding.DecodeString(encoded)
	end := len(raw) - crc32.Size
	if err != nil || end <= endpointsAt || crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) {
		return nil, errors.New("the ticket is cut short or mistyped; copy the whole ticket again")
	}
	t := &Ticket{Endpoints: strings.Split(string(raw[endpointsAt:end]), ",")}
	copy(t.secret[:], raw[copy(t.CA[:], raw):])
	return t, nil
}

// LooksLikeTicket reports whether text may hold a ticket's secret, even in a damaged one, and so must not be quoted.
func LooksLikeTicket(text string) bool {
	_, rest, found := strings.Cut(strings.ToLower(text), ticketPrefix)
	return found && len(rest) >= ticketEncoding.EncodedLen(len(Fingerprint{}))
}
