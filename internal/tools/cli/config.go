package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func configCommand(e *env) *cobra.Command {
	return group("config", "Switch between clusters, and use the config file with other tools",
		configAddCommand(e), configUseCommand(e), configExportCommand(e), configListCommand(e), configRemoveCommand(e))
}

func configExportCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "export DIR",
		Short: "Write ca.pem, cert.pem and key.pem, for grpcurl and other languages",
		Long: `Write the config file's CA certificate, your certificate and your key to ca.pem,
cert.pem and key.pem in DIR. It needs no running cluster.

During a rotation of the CA, ca.pem has both the old CA and the new one. To bring it up
to date, run "curatorctl whoami" and export again to the same folder. Nothing else is
ever overwritten.`,
		Example: `  curatorctl config export creds
  grpcurl -cacert creds/ca.pem -cert creds/cert.pem -key creds/key.pem 127.0.0.1:7835 list`,
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs), nothing),
		RunE:              func(_ *cobra.Command, args []string) error { return e.exportConfig(args[0]) },
	}
}

func (e *env) exportConfig(dir string) error {
	cfg, err := e.config()
	if err != nil {
		return err
	}
	files := []struct {
		path, text       string
		present, differs bool
	}{
		{path: filepath.Join(dir, "ca.pem"), text: cfg.CA},
		{path: filepath.Join(dir, "cert.pem"), text: cfg.Certificate},
		{path: filepath.Join(dir, "key.pem"), text: cfg.Key},
	}
	ca, key := &files[0], &files[2]
	if cfg.NextCA != "" {
		ca.text = strings.TrimSpace(cfg.CA) + "\n" + cfg.NextCA
	}
	for i, file := range files {
		old, err := os.ReadFile(file.path)
		files[i].present, files[i].differs = err == nil, err == nil && string(old) != file.text
	}
	// All are checked first, so that a refusal cannot leave one user's certificate beside another's key.
	for _, file := range files {
		earlierExport := file.path == ca.path && key.present && !key.differs
		if file.differs && !earlierExport {
			return fmt.Errorf("%s exists and holds something else; remove it, or choose another folder", file.path)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, file := range files {
		if file.differs {
			// This keeps the file's owner and mode, which may be what lets a service read it.
			err = os.WriteFile(file.path, []byte(file.text), 0o600)
		} else if !file.present {
			err = createFile(file.path, []byte(file.text))
		}
		if err != nil {
			return err
		}
		e.resultf("%s", file.path)
	}
	return nil
}

// createFile writes a file that does not exist yet, for its owner alone.
func createFile(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already, and may hold a key; remove it, or choose another name", path)
	}
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := cmp.Or(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
