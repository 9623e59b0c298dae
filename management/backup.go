package management

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/agefile"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/backup"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) Backup(req *curatorv1.BackupRequest, stream grpc.ServerStreamingServer[curatorv1.BackupResponse]) error {
	ctx, taken := stream.Context(), time.Now()
	asked, err := agefile.ParseRecipients(req.GetRecipients())
	if err != nil {
		return fault.Field("recipients", "%v", err)
	}
	dump, err := scan(ctx, s, func() ([]*store.Record, error) {
		dump, err := s.store.Dump(ctx)
		if errors.Is(err, store.ErrDamaged) {
			return nil, fault.New(fault.WrongState, "the leader's database is damaged, so no backup is taken from it; restart the leader, which then hands over and says what to do")
		} else if err != nil {
			return nil, fault.New(fault.NotServing, "etcd could not be read (%v); try again", err)
		}
		return dump, nil
	})
	if err != nil {
		return err
	}
	// Part of a backup is enough to have the CA's key, so the entry comes first. The caller's rights and the cluster's
	// recipients are those of that write, which is later than all that the backup holds.
	recipients, err := store.Apply(ctx, s.store, requestFor(ctx, req), func(tx *store.Tx) (agefile.Recipients, error) {
		recipients, err := tx.Caller().BackupRecipients(asked, req.GetEncrypt(), tx.Cluster().Config.GetBackupRecipients())
		tx.Enter(history.BackupTaken(tx.Caller(), recipients))
		return recipients, err
	})
	if fault.ReasonOf(err) == fault.OutcomeUnknown {
		return store.ErrNotLeader // the backup can be asked for again
	} else if err != nil {
		return err
	}
	out, sum := bufio.NewWriterSize(backupWriter{stream}, wire.ChunkBytes), sha256.New()
	if err := writeBackup(io.MultiWriter(out, sum), records.StampBackup(dump, taken), recipients); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return stream.Send(&curatorv1.BackupResponse{Summary: &curatorv1.BackupSummary{TakeTime: timestamppb.New(taken), Sha256: sum.Sum(nil), Recipients: recipients}})
}

func writeBackup(w io.Writer, dump []*store.Record, recipients agefile.Recipients) error {
	if len(recipients) == 0 {
		return backup.Write(w, dump)
	}
	encrypted, err := recipients.Encrypt(w)
	if err != nil {
		return err
	}
	if err := backup.Write(encrypted, dump); err != nil {
		return err
	}
	return encrypted.Close()
}

func (s *service) ConfirmBackup(ctx context.Context, req *curatorv1.ConfirmBackupRequest) (*curatorv1.ConfirmBackupResponse, error) {
	if !req.GetTakeTime().IsValid() || req.GetTakeTime().GetSeconds() <= 0 {
		return nil, fault.Field("take_time", "give the take_time of the backup's summary")
	}
	return &curatorv1.ConfirmBackupResponse{}, s.store.Write(ctx, requestFor(ctx, req), func(tx *store.Tx) error {
		return records.ConfirmBackup(tx, req.GetTakeTime().AsTime())
	})
}

type backupWriter struct {
	stream grpc.ServerStreamingServer[curatorv1.BackupResponse]
}

func (w backupWriter) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, wire.ChunkBytes) {
		if err := w.stream.Send(&curatorv1.BackupResponse{Data: bytes.Clone(part)}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
