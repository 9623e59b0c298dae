// Package statefile is what the agent remembers across restarts, and the folder that holds it.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/erase"
	"github.com/nodecurator/nodecurator/curator/agent/internal/wireguard"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const stateFormat = 1

// State is all that the agent must remember. But for [Versions] and FormerCAs it is one file, so that no crash can leave its
// parts at odds.
type State struct {
	Format int `json:"format"`
	// CA is the fingerprint of the cluster's CA.
	CA        []byte   `json:"ca,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`
	// FormerCAs are those of the cluster's other CAs, sorted. No ticket takes the agent to one of them.
	FormerCAs [][]byte `json:"-"`

	// Key is on disk before the cluster hears of it, and so is NextKey. While there is a NextKey, the cluster may
	// have either on record.
	Key     string `json:"key,omitempty"`
	NextKey string `json:"next_key,omitempty"`
	// NodeID is set once the agent knows that it has enrolled. It never enrols again.
	NodeID string `json:"node_id,omitempty"`
	Name   string `json:"name,omitempty"`

	WireGuardKey string `json:"wireguard_key,omitempty"`
	// WireGuardFiles lists every file that WireGuardKey may have been written to.
	WireGuardFiles []string `json:"wireguard_files,omitempty"`

	// Applied is the digest of the node for which the changed hook last succeeded. It is empty while the hook runs,
	// so that a change that was half applied and then undone still counts as one.
	Applied string `json:"applied,omitempty"`

	// Hardware is what the node is bound to, as last seen, or else the first that this folder was used on.
	Hardware *Hardware `json:"hardware,omitempty"`
	Versions `json:"-"`
	// RollbackID is set from when the agent has reason to think that the cluster went back in time, until an operator
	// has confirmed that id. Refused adds that the cluster has refused the key.
	RollbackID string `json:"rollback_id,omitempty"`
	Refused    bool   `json:"refused,omitempty"`

	// Reboot is the last run of the reboot hook that has not failed. It is set before the hook starts.
	Reboot *Reboot `json:"reboot,omitempty"`

	// CleanupStarted is set before the decommission hook first runs. A hook that is missing after that has not succeeded.
	CleanupStarted bool    `json:"cleanup_started,omitempty"`
	Attempt        Attempt `json:"attempt,omitzero"`
	// Cleanup is CLEANUP_DONE or CLEANUP_NO_HOOK once the clean-up has succeeded. No hook runs after that.
	Cleanup string `json:"cleanup,omitempty"`
	// Decommissioned says that the clean-up is reported and the keys are gone.
	Decommissioned bool `json:"decommissioned,omitempty"`
}

// Attempt is what the runs of the clean-up have achieved for one request.
type Attempt struct {
	// Request is the time of that request.
	Request time.Time     `json:"request"`
	Hook    *HookRun      `json:"hook,omitempty"`
	Erase   erase.Journal `json:"erase,omitzero"`
	// Erasure is the last run's account of the disks, as that message in protobuf's JSON form.
	Erasure json.RawMessage `json:"erasure,omitempty"`
}

// HookRun is the last run of the decommission hook that has ended.
type HookRun struct {
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished"`
	// Error is empty if it succeeded.
	Error string `json:"error,omitempty"`
	// Output is what the hook has asked to have in the receipt.
	Output string `json:"output,omitempty"`
}

// Reboot is a run of the reboot hook.
type Reboot struct {
	// Request is the time of the request that it was for.
	Request time.Time `json:"request"`
	BootID  []byte    `json:"boot_id"`
	// Ended says that the hook has succeeded.
	Ended bool `json:"ended,omitempty"`
}

// Result returns how the clean-up ended, if it has succeeded.
func (st State) Result() curatorv1.Cleanup {
	return curatorv1.Cleanup(curatorv1.Cleanup_value[st.Cleanup])
}

// WithoutKeys returns all that is kept of a machine that is decommissioned.
func (st State) WithoutKeys() State {
	return State{Format: stateFormat, NodeID: st.NodeID, Name: st.Name, Cleanup: st.Cleanup, Decommissioned: true}
}

// Cleaned reports whether the clean-up has succeeded.
func (st State) Cleaned() bool { return st.Cleanup != "" }

func parseState(path string, data []byte) (State, error) {
	var st State
	err := json.Unmarshal(data, &st)
	if st.Format > stateFormat { // Unmarshal goes on past a field whose type has changed
		return State{}, fmt.Errorf("%s has format %d, and this agent reads only format %d; run a newer curator-agent", path, st.Format, stateFormat)
	}
	if err == nil {
		err = st.check()
	}
	if err != nil {
		return State{}, fmt.Errorf(`%s is damaged: %w. Put back a good copy, or empty the folder and start with the ticket from "curatorctl node replace"`, path, err)
	}
	return st, nil
}

func (st State) check() error {
	switch {
	case st.Format != stateFormat:
		return errors.New("it names no format")
	case st.Decommissioned:
		return nil
	case len(st.CA) != len(identity.Fingerprint{}) || len(st.Endpoints) == 0:
		return errors.New("it names no cluster")
	case st.Cleaned() && st.Result() != curatorv1.Cleanup_CLEANUP_DONE && st.Result() != curatorv1.Cleanup_CLEANUP_NO_HOOK:
		return fmt.Errorf("%q is no result of a clean-up", st.Cleanup)
	}
	if st.NextKey != "" {
		if _, err := identity.ParseKey([]byte(st.NextKey)); err != nil {
			return err
		}
	}
	if st.WireGuardKey != "" {
		if _, err := wireguard.PublicKey(st.WireGuardKey); err != nil {
			return err
		}
	}
	_, err := identity.ParseKey([]byte(st.Key))
	return err
}
