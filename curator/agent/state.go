package agent

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/mesh"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const stateFormat = 1

// state is all that the agent must remember. It is one file, so that no crash can leave its parts at odds.
type state struct {
	Format int `json:"format"`
	// CA is the fingerprint of the cluster's CA.
	CA        []byte   `json:"ca,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`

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

	// Cleanup is CLEANUP_DONE or CLEANUP_NO_HOOK once the clean-up has succeeded. No hook runs after that.
	Cleanup string `json:"cleanup,omitempty"`
	// Decommissioned says that the clean-up is reported and the keys are gone.
	Decommissioned bool `json:"decommissioned,omitempty"`
}

func (st state) cleanup() curatorv1.Cleanup {
	return curatorv1.Cleanup(curatorv1.Cleanup_value[st.Cleanup])
}

func (st state) cleaned() bool { return st.Cleanup != "" }

func parseState(path string, data []byte) (state, error) {
	var st state
	err := json.Unmarshal(data, &st)
	if st.Format > stateFormat { // Unmarshal goes on past a field whose type has changed
		return state{}, fmt.Errorf("%s has format %d, and this agent reads only format %d; run a newer curator-agent", path, st.Format, stateFormat)
	}
	if err == nil {
		err = st.check()
	}
	if err != nil {
		return state{}, fmt.Errorf(`%s is damaged: %w. Put back a good copy, or empty the folder and start with the ticket from "curatorctl node replace"`, path, err)
	}
	return st, nil
}

func (st state) check() error {
	switch {
	case st.Format != stateFormat:
		return errors.New("it names no format")
	case st.Decommissioned:
		return nil
	case len(st.CA) != len(identity.Fingerprint{}) || len(st.Endpoints) == 0:
		return errors.New("it names no cluster")
	case st.cleaned() && st.cleanup() != curatorv1.Cleanup_CLEANUP_DONE && st.cleanup() != curatorv1.Cleanup_CLEANUP_NO_HOOK:
		return fmt.Errorf("%q is no result of a clean-up", st.Cleanup)
	}
	if st.NextKey != "" {
		if _, err := identity.ParseKey([]byte(st.NextKey)); err != nil {
			return err
		}
	}
	if st.WireGuardKey != "" {
		if _, err := mesh.PublicKey(st.WireGuardKey); err != nil {
			return err
		}
	}
	_, err := identity.ParseKey([]byte(st.Key))
	return err
}
