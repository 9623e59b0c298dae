// Package backup is the format of a backup file: the line "curator backup 1", each record as a BackupRecord behind
// its length as a varint, and the SHA-256 of all that. It holds curator's keys rather than etcd's files, so it can
// be restored to an embedded etcd or an external one alike.
package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/nodecurator/nodecurator/internal/server/store"
)

const (
	magic  = "curator backup "
	header = magic + "1\n"
)

// Write writes a backup of the records.
func Write(w io.Writer, records []*store.Record) error {
	hash := sha256.New()
	body := io.MultiWriter(w, hash)
	if _, err := io.WriteString(body, header); err != nil {
		return err
	}
	for _, r := range records {
		if _, err := protodelim.MarshalTo(body, r); err != nil {
			return err
		}
	}
	_, err := w.Write(hash.Sum(nil))
	return err
}

var errDamaged = errors.New("the backup is damaged or cut short: its checksum does not match; use another copy")

// Read returns the cluster in a backup, once all of it has proved whole.
func Read(r io.Reader) (*store.Snapshot, error) {
	in := bufio.NewReader(r)
	start, err := in.Peek(len(header))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !strings.HasPrefix(string(start), magic):
		return nil, errors.New("this is not a backup; make one with curatorctl cluster backup, and unpack it first if it was compressed")
	case string(start) != header:
		return nil, errors.New("the backup is damaged, or in a format that only a newer curatord reads")
	}
	file, err := io.ReadAll(in)
	if err != nil {
		return nil, err
	}
	end := len(file) - sha256.Size
	if end < len(header) || sha256.Sum256(file[:end]) != [sha256.Size]byte(file[end:]) {
		return nil, errDamaged
	}

	var records []*store.Record
	for body := bytes.NewReader(file[len(header):end]); body.Len() > 0; {
		record := &store.Record{}
		if err := protodelim.UnmarshalFrom(body, record); err != nil {
			return nil, fmt.Errorf("the backup cannot be read: %w", err)
		}
		records = append(records, record)
	}
	snapshot, err := store.ParseSnapshot(records)
	if err != nil {
		return nil, fmt.Errorf("the backup cannot be used: %w", err)
	}
	return snapshot, nil
}
