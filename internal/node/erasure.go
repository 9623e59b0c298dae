package node

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/receipt"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Report is an agent's report whose signature has been checked.
type Report struct {
	*curatorv1.CleanupReport
	signed *curatorv1.SignedCleanupReport
}

// ParseReport checks that the caller's key has signed a report, for the cluster that has had those CAs. It is nil for none.
func ParseReport(signed *curatorv1.SignedCleanupReport, caller identity.Fingerprint, cas ...identity.Fingerprint) (*Report, error) {
	if signed == nil {
		return nil, nil
	}
	report, err := receipt.OpenReport(signed)
	switch {
	case err != nil:
		return nil, fault.Field("report", "%v", err)
	case sha256.Sum256(signed.GetPublicKey()) != caller:
		return nil, fault.Field("report", "the report is signed with another key than the caller's")
	case !slices.ContainsFunc(cas, func(ca identity.Fingerprint) bool { return report.GetCluster() == hex.EncodeToString(ca[:]) }):
		return nil, fault.Field("report", "the report is for another cluster")
	}
	// Only what is signed or checked is stored.
	return &Report{report, &curatorv1.SignedCleanupReport{Payload: signed.Payload, Signature: signed.Signature, PublicKey: signed.PublicKey}}, nil
}

func (n *Node) checkReportIsOwn(r *Report) error {
	if r != nil && (r.GetNodeId() != n.Id || !proto.Equal(r.GetRequestTime(), Timestamp(n.Decommission.GetRequestTime()))) {
		return fault.Field("report", "the report is about another decommission than that of %s", n.Name)
	}
	return nil
}

// ReportFailure is [Node.FailCleanup] for an agent that may have signed a report. The disks that failed or are gone come
// first in the error, unless the agent has named them.
func (n *Node) ReportFailure(message string, r *Report, d Dossier) error {
	if err := n.FailCleanup(message); err != nil || r == nil {
		return err
	}
	if err := n.checkReportIsOwn(r); err != nil {
		return err
	}
	// A run that fails before its eraser must not hide what an earlier one has erased.
	if last, _ := d.lastReport(); r.GetErasure() != nil || last.GetErasure() == nil {
		if err := d.keep(n, r); err != nil {
			return err
		}
	}
	if o := n.outstanding(r.GetErasure(), d); r.GetErasure() != nil && !o.NamedIn(n.Decommission.LastError) {
		return n.FailCleanup(o.Err().Error() + "; " + message)
	}
	return nil
}

// ReportSuccess is [Node.FinishCleanup] for an agent that may have signed a report. Only that makes it an erasure, and
// only if it accounts for every disk. An erasure that was under way counts even after the machine was attested.
func (n *Node) ReportSuccess(result storagev1.Cleanup, r *Report, d Dossier) error {
	overtaken := n.Decommission.GetCleanup() == CleanupAttested && n.Decommission.Begun && r != nil && erasedAny(r.GetErasure())
	if !n.cleaning() && !overtaken {
		return n.FinishCleanup(result)
	}
	if err := n.checkReportIsOwn(r); err != nil {
		return err
	}
	if r != nil && (r.GetHook().GetError() != "" || result == CleanupNoHook && (r.GetHook() != nil || erasedAny(r.GetErasure()))) {
		return fault.Field("report", "the report's hook or erasure contradicts the result")
	}
	if r == nil || r.GetErasure() == nil {
		return n.finishWithoutErasure(result, r, d)
	}
	if err := n.outstanding(r.GetErasure(), d).Err(); err != nil && overtaken {
		return nil // the attestation stands
	} else if err != nil {
		return fault.New(fault.DisksOutstanding, "%v", err)
	}
	if err := d.keep(n, r); err != nil {
		return err
	}
	n.finishErasure(r.CleanupReport)
	return nil
}

// finishWithoutErasure refuses to drop an erasure half way, as after a downgrade of the agent. The receipt would deny
// what was erased, and lose the disks that failed.
func (n *Node) finishWithoutErasure(result storagev1.Cleanup, r *Report, d Dossier) error {
	last, _ := d.lastReport()
	begun := slices.ContainsFunc(last.GetErasure().GetDisks(), func(disk *curatorv1.DiskErasure) bool {
		return disk.GetMethod() != curatorv1.EraseMethod_ERASE_METHOD_UNSPECIFIED
	})
	if err := n.outstanding(last.GetErasure(), d).Err(); begun && err != nil {
		return fault.New(fault.DisksOutstanding, "an erasure has begun, so the agent needs --erase to finish it: %v", err)
	}
	if err := d.keep(n, r); err != nil {
		return err
	}
	return n.FinishCleanup(result)
}

func (n *Node) outstanding(e *curatorv1.Erasure, d Dossier) receipt.Outstanding {
	return receipt.Account(e, d.ExpectedDisks(), n.attestedDisks())
}

func erasedAny(e *curatorv1.Erasure) bool { return slices.ContainsFunc(e.GetDisks(), receipt.Erased) }

// finishErasure ends a clean-up whose report accounts for every disk. An eraser that found nothing to erase is no erasure.
func (n *Node) finishErasure(r *curatorv1.CleanupReport) {
	n.Decommission.Erased = erasedAny(r.GetErasure())
	switch {
	case n.Decommission.Erased:
		n.finish(CleanupDone)
	case len(n.attestedDisks()) > 0:
		n.finish(CleanupAttested)
	case r.GetHook() != nil:
		n.finish(CleanupDone)
	default:
		n.finish(CleanupNoHook)
	}
}

// maxProgressBytes is room for every disk that facts can have.
const maxProgressBytes = receipt.MaxFactsBytes

// ParseProgress checks what an agent says of its erasure, and returns the sum for the node's record.
func ParseProgress(req *curatorv1.ReportEraseProgressRequest) (*storagev1.Node_EraseProgress, error) {
	disks := req.GetDisks()
	if len(disks) > receipt.MaxDisks || proto.Size(req) > maxProgressBytes {
		return nil, fault.New(fault.Limit, "progress can be reported for %d disks, in %d bytes", receipt.MaxDisks, maxProgressBytes)
	}
	sum := &storagev1.Node_EraseProgress{Disks: uint32(len(disks))}
	// Erasing and reading back count as one pass each.
	var done, total float64
	for _, d := range disks {
		size := float64(max(d.GetDisk().GetSize(), 0))
		covered := min(float64(max(d.GetDoneBytes(), 0)), size)
		total += 2 * size
		switch d.GetPhase() {
		case curatorv1.DiskProgress_PHASE_ERASING:
			done += covered
		case curatorv1.DiskProgress_PHASE_VERIFYING:
			done += size + covered
		case curatorv1.DiskProgress_PHASE_DONE:
			done += 2 * size
			sum.DisksDone++
		}
	}
	if total > 0 {
		sum.Percent = uint32(100 * done / total)
	}
	return sum, nil
}

// SetProgress reports false, and changes nothing, unless a clean-up is under way.
func (n *Node) SetProgress(sum *storagev1.Node_EraseProgress) bool {
	if !n.cleaning() || !n.cleanupBegun() {
		return false
	}
	n.Decommission.EraseProgress = sum
	return true
}

// Erasing reports whether the node has progress to show. An older leader leaves the last behind when it finishes.
func (n *Node) Erasing() bool { return n.Decommission.GetEraseProgress() != nil && n.cleaning() }
