package auth

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/internal/server/admission"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Needs returns the actions that a scope must allow for a request. A write with none, such as a freeze of the whole
// cluster, is refused to every user whom a scope restricts.
func Needs(request proto.Message) admission.UserActions {
	switch r := request.(type) {
	case *curatorv1.SetNodeLabelsRequest, *curatorv1.SetLabelsBySelectorRequest:
		return admission.MayLabel
	case maskedNode:
		return needsOfMask(r.GetUpdateMask().GetPaths())
	case *curatorv1.AnnotateNodeRequest:
		return admission.MayAnnotate
	case *curatorv1.UpdateNodeRolesRequest:
		return admission.MayRole
	case *curatorv1.HoldNodeRequest, *curatorv1.ReleaseNodeRequest, *curatorv1.ReportDrainRequest:
		return admission.MayHold
	case *curatorv1.StartMaintenanceRequest, *curatorv1.EndMaintenanceRequest:
		return admission.MayMaintain
	case *curatorv1.ApproveNodeRequest, *curatorv1.RejectNodeRequest:
		return admission.MayApprove
	case *curatorv1.CreateTicketRequest, *curatorv1.RevokeTicketRequest, *curatorv1.ResumeTicketRequest:
		return admission.MayTicket
	case *curatorv1.ImportMachinesRequest, *curatorv1.PruneMachinesRequest, *curatorv1.RenameNodeRequest, *curatorv1.JoinNodesRequest:
		return admission.MayImport
	case *curatorv1.ReplaceNodeRequest, *curatorv1.RequestKeyRotationRequest, *curatorv1.AcceptHardwareRequest:
		return admission.MayReplace
	case *curatorv1.DeleteNodeRequest:
		return admission.MayDelete
	case *curatorv1.DecommissionNodeRequest, *curatorv1.CancelDecommissionRequest, *curatorv1.AttestNodeRequest:
		return admission.MayDecommission
	case *curatorv1.BackupRequest, *curatorv1.ConfirmBackupRequest:
		return admission.MayBackup
	}
	return 0
}

// maskedNode is an UpdateNodeRequest, or a message that embeds one.
type maskedNode interface {
	GetNode() *curatorv1.Node
	GetUpdateMask() *fieldmaskpb.FieldMask
}

// needsOfMask leaves it to the handler to refuse a mask that names neither labels nor capacity.
func needsOfMask(paths []string) (needs admission.UserActions) {
	for _, path := range paths {
		if field, _, _ := strings.Cut(path, "."); field == "capacity" {
			needs |= admission.MayCapacity
		} else {
			needs |= admission.MayLabel
		}
	}
	return cmp.Or(needs, admission.MayLabel)
}
