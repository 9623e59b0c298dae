package admission

import (
	"errors"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

// ErrLevelsUnchecked refuses to raise the feature level until the write is made again with [Request.LevelsChecked]. A
// member's record is not proof enough: an older leader does not note a rollback.
var ErrLevelsUnchecked = errors.New("the feature level cannot rise before the members are asked for theirs")

// CheckFeature says whether a cluster with these members may start to use a feature level. An older member would
// refuse the data and stop, and might take the quorum with it.
func (r *Request) CheckFeature(level node.FeatureLevel, members []*node.Node) error {
	var behind []string
	for _, m := range members {
		if m.FeatureLevel() < level {
			behind = append(behind, m.Name)
		}
	}
	switch {
	case !r.LevelsChecked:
		return ErrLevelsUnchecked
	case len(behind) == 0:
		return nil
	}
	return fault.New(fault.MemberTooOld, "this needs feature level %d on every member, and the curatord on %s is too old for that; "+
		"upgrade or remove it first, and see curatorctl cluster upgrade", level, strings.Join(behind, ", "))
}
