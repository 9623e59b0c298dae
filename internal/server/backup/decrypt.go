package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodecurator/nodecurator/internal/agefile"
	"github.com/nodecurator/nodecurator/internal/bounded"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// Open is [Read] for a backup that may be encrypted to a key in one of the identity files. It decrypts in memory.
func Open(r io.Reader, identityFiles []string) (_ *store.Snapshot, encrypted bool, _ error) {
	var identities []age.Identity
	for _, path := range identityFiles {
		found, err := readIdentities(path)
		if err != nil {
			return nil, false, err
		}
		identities = append(identities, found...)
	}
	in := bufio.NewReader(&bounded.StickyReader{R: r})
	start, _ := in.Peek(len(armor.Header)) // the next read repeats the error
	switch r = in; {
	case string(start) == armor.Header:
		r = armor.NewReader(in)
	case !agefile.Encrypted(start):
		snapshot, err := Read(in)
		return snapshot, false, err
	}
	plain, err := decrypt(r, identities)
	if err != nil {
		return nil, true, err
	}
	snapshot, err := Read(bytes.NewReader(plain))
	return snapshot, true, err
}

func decrypt(r io.Reader, identities []age.Identity) (plain []byte, err error) {
	if len(identities) == 0 {
		return nil, errors.New("the backup is encrypted; give the secret key of one of its recipients with --identity FILE")
	}
	r, err = age.Decrypt(r, identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, errors.New("the backup is not encrypted to any key of --identity, or its header is damaged; give the secret key of one of its recipients")
	}
	if err == nil {
		plain, err = io.ReadAll(r)
	}
	if err != nil {
		return nil, fmt.Errorf("the encrypted backup is damaged or cut short (%.200q); use another copy", err.Error())
	}
	return plain, nil
}

func readIdentities(path string) ([]age.Identity, error) {
	const maxBytes = 1 << 20
	if strings.Contains(path, "AGE-SECRET-KEY-") {
		return nil, errors.New("--identity takes the name of a file that has the secret key, and not the key itself")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--identity: %w", err)
	}
	defer file.Close() //nolint:errcheck // it was only read
	text, err := bounded.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes, errors.New("it is larger than 1 MiB"))
	if err != nil {
		return nil, fmt.Errorf("%s is not an identity file: %w", path, err)
	}
	if agefile.Encrypted(text) || bytes.HasPrefix(text, []byte(armor.Header)) {
		return nil, fmt.Errorf("%s is encrypted itself; if it is a key with a passphrase, pipe age --decrypt into --identity /dev/stdin", path)
	}
	var trimmed []byte
	for line := range bytes.Lines(text) {
		trimmed = append(append(trimmed, bytes.TrimSpace(line)...), '\n')
	}
	identities, err := age.ParseIdentities(bytes.NewReader(trimmed))
	if err != nil {
		return nil, fmt.Errorf("%s is not an identity file (%w); give one that age-keygen wrote, with a line AGE-SECRET-KEY-1", path, err)
	}
	return identities, nil
}
