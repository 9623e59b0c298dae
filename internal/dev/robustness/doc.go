// Package robustness has only tests. They run real curatord processes under faults, record what clients and watchers
// see, and check that against the guarantees in docs/robustness.md.
package robustness
