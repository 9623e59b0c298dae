package management

import (
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

// Beyond suggestFleet nodes a suggestion would cost too much for an error that programs meet all the time.
const (
	suggestFleet    = 2000
	suggestDistance = 2
)

// noSuchNode returns the error for a node that does not exist, with a close name if there is one.
func (s *service) noSuchNode(ref string) error {
	var names []string
	if !node.IsID(ref) {
		names = s.store.Names(suggestFleet)
	}
	closest, least := "", min(suggestDistance, len(ref)/2)+1
	for _, name := range names {
		if max(len(name)-len(ref), len(ref)-len(name)) > suggestDistance {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(ref), name); d < least || d == least && name < closest {
			closest, least = name, d
		}
	}
	if closest == "" {
		return fault.New(fault.NotFound, "there is no node %q; see curatorctl node list", ref)
	}
	return fault.New(fault.NotFound, "there is no node %q; did you mean %s?", ref, closest)
}
