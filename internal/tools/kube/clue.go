package kube

import (
	"bytes"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodecurator/nodecurator/internal/hardware"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A clue is a fact that suggests that a Node and a record of different names are one machine, if both have it.
type clue struct {
	kind, value string
	// nodeHasDomain says, for a short name, which side has the domain. Two names that both have one never match.
	nodeHasDomain bool
}

const (
	byBootID    = "boot id"
	byUUID      = "system UUID"
	byShortName = "short name"
)

// fact is c without its side, which is what must be unique.
func (c clue) fact() clue { return clue{kind: c.kind, value: c.value} }

// nodeClues returns the clues of kn, the strongest first.
func nodeClues(kn *corev1.Node) []clue {
	short, _, hasDomain := strings.Cut(kn.Name, ".")
	return clues(hardware.ParseBootID(kn.Status.NodeInfo.BootID), nodeUUID(kn), clue{byShortName, short, hasDomain})
}

// recordClues returns the clues of rec, the strongest first.
func recordClues(rec *curatorv1.Node) []clue {
	short, _, hasDomain := strings.Cut(rec.GetName(), ".")
	return clues(rec.GetStatus().GetBootId(), recordUUID(rec), clue{byShortName, short, !hasDomain})
}

func clues(bootID []byte, uuid string, name clue) (all []clue) {
	if len(bootID) > 0 {
		all = append(all, clue{kind: byBootID, value: string(bootID)})
	}
	if uuid != "" {
		all = append(all, clue{kind: byUUID, value: uuid})
	}
	return append(all, name)
}

func nodeUUID(kn *corev1.Node) string { return usableUUID(kn.Status.NodeInfo.SystemUUID) }

func recordUUID(rec *curatorv1.Node) string { return usableUUID(rec.GetHardware().GetSystemUuid()) }

func usableUUID(text string) string {
	if hardware.Placeholder(text) {
		return ""
	}
	return strings.ToLower(text)
}

// sameBoot reports whether the kubelet and the agent run on one kernel.
func sameBoot(kn *corev1.Node, rec *curatorv1.Node) bool {
	boot := rec.GetStatus().GetBootId()
	return len(boot) > 0 && bytes.Equal(boot, hardware.ParseBootID(kn.Status.NodeInfo.BootID))
}

// namesRecord reports whether kn has the name of rec, or is stamped with its id.
func namesRecord(kn *corev1.Node, rec *curatorv1.Node) bool {
	return kn.Name == rec.GetName() || stampedID(kn) == rec.GetId()
}

// otherMachine reports whether both sides know a system UUID, and the two differ. A Node in a container may make up its
// UUID, so that counts for nothing if it names the record and runs on its kernel.
func otherMachine(kn *corev1.Node, rec *curatorv1.Node) bool {
	ours, theirs := recordUUID(rec), nodeUUID(kn)
	inContainer := namesRecord(kn, rec) && sameBoot(kn, rec)
	return ours != "" && theirs != "" && ours != theirs && !inContainer
}
