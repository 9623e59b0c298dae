// Package agefile is what curatord and curatorctl share of age, the encryption of backups.
package agefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
)

// Magic starts every encrypted file.
const Magic = "age-encryption.org/v1\n"

const maxRecipients = 16

// Encrypted reports whether data is the start of an encrypted file.
func Encrypted(data []byte) bool { return bytes.HasPrefix(data, []byte(Magic)) }

// Recipients are public keys that one file can be encrypted to, sorted and each once.
type Recipients []string

// ParseRecipients checks public keys. Its errors quote none, since what was given may be a secret key.
func ParseRecipients(texts []string) (Recipients, error) {
	if len(texts) > maxRecipients {
		return nil, fmt.Errorf("these are %d recipients; the limit is %d", len(texts), maxRecipients)
	}
	var recipients Recipients
	for i, text := range texts {
		text = strings.Trim(text, "\ufeff \t\r\n")
		if strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-") {
			return nil, fmt.Errorf("recipient %d is a secret key; give its public key, which age-keygen -y FILE prints", i+1)
		}
		if _, err := age.ParseRecipients(strings.NewReader(text)); err != nil || strings.ContainsAny(text, "\r\n") {
			return nil, fmt.Errorf("recipient %d is not an age public key, or is mistyped; give one that age-keygen -y FILE prints, "+
				"since keys of SSH and of plugins are not supported", i+1)
		}
		recipients = append(recipients, text)
	}
	slices.Sort(recipients)
	recipients = slices.Compact(recipients)
	if len(recipients) == 0 {
		return nil, nil
	}
	// Only this finds a weak key, and keys that cannot be mixed.
	if _, err := recipients.Encrypt(io.Discard); err != nil {
		return nil, errors.Join(errors.New("nothing can be encrypted to these recipients; choose others"), err)
	}
	return recipients, nil
}

// Encrypt returns a writer that encrypts to w. The file is whole only once that is closed.
func (r Recipients) Encrypt(w io.Writer) (io.WriteCloser, error) {
	parsed, err := age.ParseRecipients(strings.NewReader(strings.Join(r, "\n")))
	if err != nil {
		return nil, err
	}
	return age.Encrypt(w, parsed...)
}
