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
	"github.com/spf13/cobra"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func clusterBackupCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a consistent backup, while the cluster runs",
		Long: `Write a consistent backup for "curatord restore", while the cluster runs. FILE
appears, or is replaced, only once the whole backup is on disk and its checksum is
right. It has mode 0600 and holds the CA's key: whoever has it can act as the cluster.`,
		Example: "  curatorctl cluster backup curator-$(date +%F).backup",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "-" {
				return usagef("a backup is checked before it counts, so it goes to a file and not to stdout")
			}
			m, err := e.management(cmd.Context())
			if err != nil {
				return err
			}
			var size uint64
			err = repeatable(cmd.Context(), func() error {
				return replaceFile(args[0], func(f *os.File) (err error) {
					size, err = e.download(cmd.Context(), m, f)
					return err
				})
			})
			e.endProgress()
			if err != nil {
				return fmt.Errorf("no backup was written: %w", err)
			}
			e.resultf("%s written (%s, checksum verified)", args[0], humanize.IBytes(size))
			e.notef("It holds the cluster's keys: keep it as safe as an admin's config file.")
			return nil
		},
	}
}

func (e *env) download(ctx context.Context, m curatorv1.ManagementServiceClient, f *os.File) (size uint64, err error) {
	e.tickf("Backing up")
	err = receive(ctx, e, m.Backup, &curatorv1.BackupRequest{}, func(resp *curatorv1.BackupResponse) error {
		size += uint64(len(resp.GetData()))
		e.tickf("Backing up: %s", humanize.IBytes(size))
		_, err := f.Write(resp.GetData())
		return err
	})
	if err != nil {
		return 0, err
	}
	return size, verifyBackup(f)
}

// verifyBackup reads f back, and checks that it ends with the SHA-256 of all before that.
func verifyBackup(f io.ReadSeeker) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(f, size-sha256.Size)); err != nil {
		return err
	}
	trailer, err := io.ReadAll(f)
	if err == nil && !bytes.Equal(trailer, sum.Sum(nil)) {
		err = errors.New("it arrived cut short or damaged, since its checksum is wrong; try again")
	}
	return err
}
