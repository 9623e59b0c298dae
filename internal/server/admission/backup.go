package admission

import (
	"slices"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// BackupRecipients returns whom the caller's backup is encrypted to, which is nobody for a plain one. asked and encrypt
// are from the request, and configured are the cluster's. Whoever can read a backup is an admin, so only an admin chooses.
func (c Caller) BackupRecipients(asked []string, encrypt bool, configured []string) ([]string, error) {
	if err := c.CheckActions(MayBackup); err != nil {
		return nil, err
	}
	switch {
	case c.isAdmin() && (len(asked) > 0 || !encrypt):
		return asked, nil
	case slices.ContainsFunc(asked, func(key string) bool { return !slices.Contains(configured, key) }):
		return nil, fault.New(fault.Denied, "the action backup lets %s encrypt only to the recipients in curatorctl cluster config; leave out --encrypt-to", c.Name)
	case len(asked) > 0:
		return asked, nil
	case len(configured) == 0:
		return nil, fault.New(fault.WrongState, "the cluster has no backup recipients; an admin sets them with curatorctl cluster config --backup-recipient")
	}
	return configured, nil
}
