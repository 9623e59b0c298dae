package admission

import (
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

// CheckFeature says whether a cluster with these members may start to use a feature level. An older member would
// refuse the data and stop, and might take the quorum with it.
func CheckFeature(level node.FeatureLevel, members []*node.Node) error {
	var behind []string
	for _, m := range members {
		if m.FeatureLevel() < level {
			behind = append(behind, m.Name)
		}
	}
	if len(behind) == 0 {
		return nil
	}
	return fault.New(fault.MemberTooOld, "this needs feature level %d on every member, and the curatord on %s is too old for that; "+
		"upgrade or remove it first, and see curatorctl cluster upgrade", level, strings.Join(behind, ", "))
}
