package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

// formerCAsName has [State.FormerCAs]. It is apart from the state file, where an older agent would drop them. It is
// written first: the agent must never have left a CA without a note of that.
const formerCAsName = "former-cas.json"

// TrustCA makes ca the one CA that the agent trusts, and notes the one before and others as former ones.
func (st *State) TrustCA(ca []byte, others ...[]byte) {
	former := slices.Concat(st.FormerCAs, others, [][]byte{st.CA})
	former = slices.DeleteFunc(former, func(other []byte) bool { return len(other) != len(ca) || bytes.Equal(other, ca) })
	slices.SortFunc(former, bytes.Compare)
	st.CA, st.FormerCAs = ca, slices.CompactFunc(former, bytes.Equal)
}

// HasLeft reports whether ca is a former CA of the agent's cluster.
func (st State) HasLeft(ca []byte) bool {
	return !bytes.Equal(st.CA, ca) && slices.ContainsFunc(st.FormerCAs, func(former []byte) bool { return bytes.Equal(former, ca) })
}

func (d *Dir) loadFormerCAs() error {
	path := d.Path(formerCAsName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &d.savedFormerCAs); err != nil {
		return fmt.Errorf("%s is damaged: %w. Remove any ticket from the agent's settings, and then the file", path, err)
	}
	if d.current.Key != "" { // or it is left from another node
		d.current.FormerCAs = d.savedFormerCAs
	}
	return nil
}

func (d *Dir) saveFormerCAs() (err error) {
	former := d.current.FormerCAs
	switch {
	case slices.EqualFunc(former, d.savedFormerCAs, bytes.Equal):
	case len(former) == 0:
		err = os.RemoveAll(d.Path(formerCAsName))
	default:
		data, _ := json.Marshal(former) // plain data cannot fail
		if err = atomicfile.MkdirAll(d.dir); err == nil {
			err = atomicfile.Write(d.Path(formerCAsName), append(data, '\n'), atomicfile.SoleWriter)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot save the cluster's former CAs: %w", err)
	}
	d.savedFormerCAs = former
	return nil
}
