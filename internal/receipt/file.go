package receipt

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const receiptType = "application/vnd.curator.receipt.v1+json"

// MaxFileBytes is more than any signed file has.
const MaxFileBytes = 4 << 20

// Envelope is a DSSE envelope with one signature.
type Envelope struct {
	PayloadType string       `json:"payloadType"`
	Payload     []byte       `json:"payload"`
	Signatures  [1]Signature `json:"signatures"`
}

// Signature names its key by the fingerprint, in hex.
type Signature struct {
	KeyID string `json:"keyid"`
	Sig   []byte `json:"sig"`
}

func newEnvelope(payloadType string, payload, signature []byte, key identity.Fingerprint) Envelope {
	return Envelope{PayloadType: payloadType, Payload: payload, Signatures: [1]Signature{{KeyID: hex.EncodeToString(key[:]), Sig: signature}}}
}

func indented[T any](v T) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err) // a receipt has only what JSON can hold
	}
	return text.Bytes()
}

// Size returns how many bytes r has as a payload.
func (r *Receipt) Size() int { return jsonSize(r, "  ") }

// Sign enters the CA's certificate in r, and returns what [File] needs.
func Sign(ca *identity.CA, r *Receipt) (payload, signature []byte) {
	r.Cluster.CACertificate = string(ca.CertificatePEM())
	payload = indented(r)
	return payload, ca.SignPayload(receiptType, payload)
}

// File returns the signed file. It ends without a line break, which a script that captures it would strip.
func File(payload, signature []byte, ca identity.Fingerprint) []byte {
	return bytes.TrimSpace(indented(newEnvelope(receiptType, payload, signature, ca)))
}

var errNoReceipt = errors.New("this is no receipt, or it was changed, as by a shell or an editor that saves in another encoding; save one with curatorctl node receipt NODE -o json, and copy it as a binary file")

func parseEnvelope(file []byte) (e Envelope, err error) {
	if json.Unmarshal(file, &e) != nil || e.PayloadType != receiptType {
		return e, errNoReceipt
	}
	return e, nil
}

// Parse reads a signed file, and checks nothing. It is for a file that has just come from the cluster.
func Parse(file []byte) (*Receipt, error) {
	e, err := parseEnvelope(file)
	if err != nil {
		return nil, err
	}
	return ParsePayload(e.Payload)
}

// ParsePayload is [Parse] for the payload alone.
func ParsePayload(payload []byte) (*Receipt, error) {
	r := &Receipt{}
	if err := json.Unmarshal(payload, r); err != nil {
		return nil, fmt.Errorf("the receipt cannot be read: %w", err)
	}
	return r, nil
}

// Verify returns the receipt in a file, if one of the CAs has signed it and no byte has changed since. It ignores the
// dates of certificates, since a receipt must outlast them.
func Verify(file []byte, cas []*x509.Certificate) (*Receipt, error) {
	e, err := parseEnvelope(file)
	if err != nil {
		return nil, err
	}
	signature := e.Signatures[0]
	i := slices.IndexFunc(cas, func(ca *x509.Certificate) bool {
		key := identity.FingerprintOf(ca)
		return ca.IsCA && hex.EncodeToString(key[:]) == signature.KeyID
	})
	switch {
	case i < 0:
		return nil, fmt.Errorf("the receipt names the CA with the key %.16q, which is not the one given; give the certificate of the CA that the cluster had then, which curatorctl receipt cas prints", signature.KeyID)
	case !identity.VerifyPayload(cas[i].RawSubjectPublicKeyInfo, receiptType, e.Payload, signature.Sig):
		return nil, errors.New("the receipt does not match the cluster's signature, so it was changed")
	case !bytes.Equal(file, File(e.Payload, signature.Sig, identity.FingerprintOf(cas[i]))):
		// JSON and base64 have many spellings, and another reader might not take each as this one does.
		return nil, errors.New("the file was changed outside its signed part, as when a program reformats it or changes its line ends; use the file as curatorctl wrote it")
	}
	r, err := ParsePayload(e.Payload)
	if err != nil {
		return nil, err
	}
	if a := r.Agent; a != nil {
		_, err = OpenReport(&curatorv1.SignedCleanupReport{Payload: a.Report.Payload, Signature: a.Report.Signatures[0].Sig, PublicKey: a.PublicKey})
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func agentPart(signed *curatorv1.SignedCleanupReport, version string) *Agent {
	return &Agent{
		Version: version, PublicKey: signed.GetPublicKey(),
		Report: newEnvelope(reportType, signed.GetPayload(), signed.GetSignature(), sha256.Sum256(signed.GetPublicKey())),
	}
}
