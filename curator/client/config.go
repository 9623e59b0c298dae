package client

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/bounded"
	"github.com/nodecurator/nodecurator/internal/identity"
)

const (
	configVersion   = 1
	maxConfigBytes  = 1 << 20
	maxConfigValues = 500
	configHeader    = "# Access to a Curator cluster. The key is a secret.\n"
)

// Config says where a cluster is and who calls it.
type Config struct {
	// Cluster is its name, for people.
	Cluster string `yaml:"cluster"`
	// Endpoints has the HOST:PORT of at least one member.
	Endpoints []string `yaml:"endpoints"`
	// CA is the certificate of the cluster's authority, in PEM.
	CA string `yaml:"ca"`
	// NextCA is the certificate of the authority that a rotation is moving to. While it is set, only that one is trusted.
	NextCA string `yaml:"next_ca,omitempty"`
	// Certificate and Key are the caller's, in PEM.
	Certificate string `yaml:"certificate"`
	Key         string `yaml:"key"`
}

type configFile struct {
	Version formatVersion `yaml:"version"`
	Config  `yaml:",inline"`
}

// formatVersion is a number, which templates often put in quotes.
type formatVersion int

func (v *formatVersion) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return fmt.Errorf(`"version" is %.20q, but must be a whole number such as %d`, text, configVersion)
	}
	*v = formatVersion(n)
	return nil
}

// check returns the CA that cfg trusts, or what is wrong with its certificates and its key.
func (cfg Config) check() (ca identity.Fingerprint, err error) {
	for _, part := range [][2]string{{"ca", cfg.CA}, {"certificate", cfg.Certificate}, {"key", cfg.Key}} {
		if part[1] == "" {
			return ca, fmt.Errorf("%q is missing", part[0])
		}
	}
	if _, err := identity.ParseCertificate([]byte(cfg.CA)); err != nil {
		return ca, fmt.Errorf(`"ca": %w`, err)
	}
	if ca, err = identity.TrustedCA(cfg.CA, cfg.NextCA); err != nil {
		return ca, fmt.Errorf(`"next_ca": %w`, err)
	}
	if _, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key)); err != nil {
		return ca, fmt.Errorf(`"certificate" and "key" are damaged or not a pair: %w`, err)
	}
	return ca, nil
}

// LoadConfig reads and checks a config file. It ignores keys that it does not know.
func LoadConfig(path string) (Config, error) {
	text, err := readConfig(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the config file: %w", err)
	}
	cfg, _, err := parseConfig(text)
	if err == nil {
		if _, err = cfg.check(); err != nil {
			err = fmt.Errorf(`%w; use the admin.yaml that curatord wrote, or a file from "curatorctl user add"`, err)
		} else {
			err = checkEndpoints(cfg.Endpoints)
		}
	}
	if err != nil {
		return Config{}, fmt.Errorf("config file %s: %w", path, err)
	}
	return cfg, nil
}

func readConfig(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // the user names the file
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB; is it the right file?", path)
	}
	return text, err
}

// parseConfig also returns the document, with its comments and unknown keys.
func parseConfig(text []byte) (Config, *yaml.Node, error) {
	// Decoding compares every two keys of a mapping, and makes a message for each pair that is equal.
	tooMany := fmt.Errorf("it has more than the limit of %d values; is it the right file?", maxConfigValues)
	if err := bounded.CheckYAML(text, maxConfigValues, tooMany); err != nil {
		return Config{}, nil, err
	}
	var document *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		next := new(yaml.Node)
		if err := decoder.Decode(next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Config{}, nil, fmt.Errorf("it is not valid YAML: %w", err)
		}
		if next.Content[0].Tag == "!!null" {
			continue
		}
		if document != nil {
			return Config{}, nil, fmt.Errorf("line %d starts a second YAML document; keep one cluster in each file", next.Line)
		}
		document = next
	}
	if document == nil {
		return Config{}, nil, errors.New("it is empty")
	}
	if document.Content[0].Kind != yaml.MappingNode {
		return Config{}, nil, errors.New("it is not YAML with the keys endpoints, ca, certificate and key; is it the right file?")
	}
	// A newer format may not decode, but its version still does.
	var file configFile
	err := document.Decode(&file)
	if file.Version > configVersion {
		err = fmt.Errorf("it has format version %d, but this program reads only up to %d; upgrade the program", file.Version, configVersion)
	}
	return file.Config, document, err
}

func encodeYAML[T configFile | *yaml.Node](value T) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(value), encoder.Close())
	return text.Bytes(), err
}

// Save writes cfg to path in one step, for its owner's eyes only. It makes the folder if that is missing.
func (cfg Config) Save(path string) error {
	if err := cfg.save(path); err != nil {
		return fmt.Errorf("cannot save the config file %s: %w", path, err)
	}
	return nil
}

func (cfg Config) save(path string) error {
	text, err := encodeYAML(configFile{configVersion, cfg})
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Without the lock there is no file yet, or its holder is stuck and will find that the file has changed.
	unlock, _ := lockFile(path)
	defer unlock()
	return atomicfile.Write(path, append([]byte(configHeader), text...))
}
