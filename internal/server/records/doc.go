// Package records defines what the cluster stores besides nodes: one file for each kind of record, with its limit,
// its admission rule and its words in history, and the defaults of the cluster's settings.
package records
