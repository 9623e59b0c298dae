package node

// A FeatureLevel numbers a set of features that a curatord understands. The level that a cluster uses is also the
// format of its records, and a curatord refuses records above [SupportedLevel].
type FeatureLevel uint32

const (
	// FirstLevel is where every cluster starts.
	FirstLevel FeatureLevel = 1
	// TypedHolds is the level from which every leader keeps the owners of holds and the list of released ones.
	TypedHolds FeatureLevel = 2
	// Budgets is the level from which every leader obeys budgets, a freeze, protections and maintenance.
	Budgets FeatureLevel = 2
	// Renames is the level from which every member follows a change of name.
	Renames FeatureLevel = 2
	// CARotation is the level from which every member follows a rotation of the CAs.
	CARotation FeatureLevel = 2
	// Scopes is the level from which every leader obeys scopes, and applies a change of rights to writes and tickets.
	Scopes FeatureLevel = 2

	// SupportedLevel is the highest level that this code understands.
	SupportedLevel = Budgets
)

// AnnouncedLevel reads a level from a request or a record. A curatord of the first level announces none.
func AnnouncedLevel(announced uint32) FeatureLevel { return max(FeatureLevel(announced), FirstLevel) }

// FeatureLevel returns the highest level that a member has said that it supports.
func (n *Node) FeatureLevel() FeatureLevel { return AnnouncedLevel(n.Member.GetFeatureLevel()) }
