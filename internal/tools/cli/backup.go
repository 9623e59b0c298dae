package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/agefile"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func clusterBackupCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a consistent backup, while the cluster runs",
		Long: `Write a consistent backup for "curatord restore", while the cluster runs. FILE
appears, or is replaced, only once the whole backup is on disk and its checksum is
right. It has mode 0600 and holds the CA's key: whoever can read it can act as the
cluster. So have the server encrypt it, to a public key from age-keygen.

A viewer with the action backup gets it only encrypted, and only to recipients that
an admin has set with "cluster config --backup-recipient".`,
		Example: `  curatorctl cluster backup --encrypt-to "$(age-keygen -y backup.key)" fleet.backup.age
  curatorctl cluster backup --encrypt curator-$(date +%F).backup.age`,
		Args: arguments(1, 1),
	}
	recipients := cmd.Flags().StringSlice("encrypt-to", nil, "encrypt to this age `RECIPIENT` (repeatable)")
	encrypt := cmd.Flags().Bool("encrypt", false, "encrypt to the cluster's backup recipients, unless --encrypt-to names others")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" {
			return usagef("a backup is checked before it counts, so it goes to a file and not to stdout")
		}
		to, err := parseRecipients(cmd, "encrypt-to", *recipients)
		if err != nil {
			return err
		}
		return e.backUp(cmd.Context(), args[0], &curatorv1.BackupRequest{Recipients: to, Encrypt: *encrypt || len(to) > 0})
	}
	return cmd
}

// parseRecipients keeps a secret key from being sent, and an unset variable from passing for no recipient.
func parseRecipients(cmd *cobra.Command, flag string, texts []string) (agefile.Recipients, error) {
	if cmd.Flags().Changed(flag) && len(texts) == 0 {
		return nil, usagef("--%s is empty; give an age public key", flag)
	}
	recipients, err := agefile.ParseRecipients(texts)
	if err != nil {
		return nil, usagef("--%s: %v", flag, err)
	}
	return recipients, nil
}

func (e *env) backUp(ctx context.Context, path string, req *curatorv1.BackupRequest) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	var got downloaded
	err = repeatable(ctx, func() error {
		return replaceFile(path, func(f *os.File) (err error) {
			got, err = e.download(ctx, m, req, f)
			return err
		})
	})
	e.endProgress()
	if err != nil {
		return fmt.Errorf("no backup was written: %w", err)
	}
	if count := len(got.summary.GetRecipients()); count > 0 {
		e.resultf("%s written (%s, encrypted to %s, checksum verified)", path, humanize.IBytes(got.size), english.Plural(count, "recipient", ""))
	} else {
		e.resultf("%s written (%s, checksum verified)", path, humanize.IBytes(got.size))
		e.notef("Warning: it is not encrypted, and holds the cluster's keys: keep it as safe as an admin's config file, or use --encrypt-to.")
	}
	if got.summary == nil {
		return nil
	}
	if _, err := call(ctx, e, m.ConfirmBackup, &curatorv1.ConfirmBackupRequest{TakeTime: got.summary.GetTakeTime()}); err != nil {
		e.notef("Warning: the backup is whole, but the cluster could not be told so, and its alert will not count it: %s", message(err))
	}
	return nil
}

type downloaded struct {
	size uint64
	// summary is nil from an older server.
	summary *curatorv1.BackupSummary
}

func (e *env) download(ctx context.Context, m curatorv1.ManagementServiceClient, req *curatorv1.BackupRequest, f *os.File) (got downloaded, err error) {
	e.tickf("Backing up")
	err = receive(ctx, e, m.Backup, req, func(resp *curatorv1.BackupResponse) error {
		// An older server ignores the request's fields, and not a byte of what it sends may reach the disk.
		if got.size == 0 && req.GetEncrypt() && !agefile.Encrypted(resp.GetData()) {
			return errors.New("the server is too old to encrypt a backup; upgrade curatord on every member")
		}
		got.size, got.summary = got.size+uint64(len(resp.GetData())), resp.GetSummary()
		e.tickf("Backing up: %s", humanize.IBytes(got.size))
		_, err := f.Write(resp.GetData())
		return err
	})
	if err != nil {
		return got, err
	}
	return got, verifyBackup(f, got.summary.GetSha256())
}

// verifyBackup reads f back, and checks its SHA-256. If none is given, f must end with that of all before it.
func verifyBackup(f *os.File, want []byte) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if want == nil && size >= sha256.Size {
		size, want = size-sha256.Size, make([]byte, sha256.Size)
		if _, err := f.ReadAt(want, size); err != nil {
			return err
		}
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(f, 0, size)); err != nil {
		return err
	}
	if !bytes.Equal(want, sum.Sum(nil)) {
		return errors.New("it arrived cut short or damaged, since its checksum is wrong; try again")
	}
	return nil
}
