package bootstrap

import (
	"errors"
	"io/fs"
)

// Unfit reports whether the data folder refuses every start with cfg, as one that is damaged, of a newer format or of
// another cluster does. Of cfg it reads only the folder, the ticket and etcd's endpoints. A folder that cannot be read
// may be fine.
func Unfit(cfg *Config) bool {
	d, err := readDataDir(cfg.DataDir)
	if err == nil {
		err = d.checkStart(cfg)
	}
	_, unreadable := errors.AsType[*fs.PathError](err)
	return err != nil && !unreadable
}
