package readiness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodecurator/nodecurator/labels"
)

// DefaultTimeout is the time limit of a plan that sets none.
const DefaultTimeout = 15 * time.Minute

// Plan says what must be back. In every list, empty means all. A gate whose field is nil does not run.
type Plan struct {
	// Timeout is 0 for no limit, which a file cannot ask for.
	Timeout time.Duration
	// ControlPlanes are strict, besides the nodes with a consensus or controller role.
	ControlPlanes []string
	Reach         []string
	SSH           *SSH
	// Labels holds, by node, labels that its record must have.
	Labels    map[string]map[string]string
	Flux      *Flux
	Workloads *Workloads
}

// SSH says where and how to log in. What is unset is left to ssh's own configuration.
type SSH struct {
	Required []string
	User     string
	Port     uint16
	// IdentityFile and ConfigFile are absolute.
	IdentityFile, ConfigFile string
	// ByName gives ssh each node's name instead of its address.
	ByName bool
}

// Flux names Kustomizations as NAMESPACE/NAME.
type Flux struct{ Required []string }

// Workloads names the namespaces whose Deployments, StatefulSets and DaemonSets count.
type Workloads struct{ Namespaces []string }

// ReadPlan reads a plan in YAML or JSON. Relative paths in it start at dir.
func ReadPlan(r io.Reader, dir string) (*Plan, error) {
	root, err := readDocument(r)
	if err != nil {
		return nil, err
	}
	p := &Plan{Timeout: DefaultTimeout}
	err = readFields(root, "the plan", fields{
		"timeout":       scalar(p.setTimeout),
		"controlPlanes": names(&p.ControlPlanes, nil),
		"reach": func(n *yaml.Node, path string) error {
			return readFields(n, path, fields{"required": names(&p.Reach, nil)})
		},
		"ssh": func(n *yaml.Node, path string) error {
			p.SSH = &SSH{}
			return readFields(n, path, fields{
				"required":     names(&p.SSH.Required, nil),
				"user":         scalar(p.SSH.setUser),
				"port":         scalar(p.SSH.setPort),
				"identityFile": file(&p.SSH.IdentityFile, dir),
				"configFile":   file(&p.SSH.ConfigFile, dir),
				"byName":       boolean(&p.SSH.ByName),
			})
		},
		"labels": p.readLabels,
		"flux": func(n *yaml.Node, path string) error {
			p.Flux = &Flux{}
			return readFields(n, path, fields{"required": names(&p.Flux.Required, checkKustomization)})
		},
		"workloads": func(n *yaml.Node, path string) error {
			p.Workloads = &Workloads{}
			return readFields(n, path, fields{"namespaces": names(&p.Workloads.Namespaces, checkNamespace)})
		},
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Empty reports whether the plan says nothing, as a file that lost its content would.
func (p *Plan) Empty() bool { return reflect.DeepEqual(p, &Plan{Timeout: DefaultTimeout}) }

// NeedsKubernetes reports whether a gate of the plan asks Kubernetes.
func (p *Plan) NeedsKubernetes() bool { return p.Flux != nil || p.Workloads != nil }

func (p *Plan) setTimeout(text string) (err error) {
	if p.Timeout, err = time.ParseDuration(text); err != nil || p.Timeout <= 0 {
		return fmt.Errorf("%q is not a time limit; give a number above zero and its unit, such as 90s, 15m or 1h30m", text)
	}
	return nil
}

func (p *Plan) readLabels(section *yaml.Node, path string) error {
	nodes, err := entries(section, path, "db-1: {tier: core}")
	if err != nil {
		return err
	}
	p.Labels = make(map[string]map[string]string, len(nodes))
	for _, node := range nodes {
		if node.key == "" {
			continue
		}
		where := fmt.Sprintf("the labels of %q", node.key)
		pairs, err := entries(node.value, where, "tier: core")
		if err != nil {
			return err
		}
		if len(pairs) > labels.MaxPerNode {
			return errorAt(node.value, "%s are %d, and a node can have %d", where, len(pairs), labels.MaxPerNode)
		}
		wanted := make(map[string]string, len(pairs))
		for _, pair := range pairs {
			if wanted[pair.key], err = textOf(pair.value, where); err != nil {
				return err
			}
			if err := labels.Validate(pair.key, wanted[pair.key]); err != nil {
				return errorAt(pair.value, "%s: %w", where, err)
			}
		}
		p.Labels[node.key] = wanted
	}
	return nil
}

// userName admits nothing that ssh could take for an option, or that the shell of a ProxyCommand would expand.
var userName = regexp.MustCompile(`^\w[\w.@-]*$`)

func (s *SSH) setUser(text string) error {
	if !userName.MatchString(text) {
		return fmt.Errorf("%q is not a user name; use letters, digits and '_', and after the first also '.', '@' or '-'", text)
	}
	s.User = text
	return nil
}

func (s *SSH) setPort(text string) error {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("%q is not a port; give a number from 1 to 65535", text)
	}
	s.Port = uint16(port)
	return nil
}

// file reads a path. It must exist now: ssh would only warn of a missing key, and then fail until the time is up.
func file(into *string, dir string) reader {
	return scalar(func(path string) (err error) {
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return err
			}
			path = filepath.Join(home, rest)
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if *into, err = filepath.Abs(path); err != nil {
			return err
		}
		if strings.Contains(*into, "%") || strings.Contains(*into, "${") {
			return fmt.Errorf("ssh would expand the %% or ${ in %q; use a path without them", *into)
		}
		info, err := os.Stat(*into)
		if err == nil && info.IsDir() {
			return fmt.Errorf("%q is a folder; name a file", *into)
		}
		return err
	})
}

// The gates wait for Kubernetes objects to appear, so a name that no object can have is refused here.

func checkNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return errors.New("a namespace has at most 63 lower-case letters, digits and inner '-'")
	}
	return nil
}

func checkKustomization(ref string) error {
	namespace, name, ok := strings.Cut(ref, "/")
	if !ok {
		return errors.New("write NAMESPACE/NAME, such as flux-system/core")
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return errors.New("a Kustomization's name has only lower-case letters, digits and inner '-' or '.'")
	}
	return checkNamespace(namespace)
}
