package main

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

const nfpm = "github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.45.2"

//go:embed scripts
var scripts embed.FS

// fileTime dates every file in a package, unless SOURCE_DATE_EPOCH does, so that builds repeat. It is 2026-01-01.
const fileTime = "1767225600"

var formats = []string{"deb", "rpm"}

// pkg is one package to make.
type pkg struct {
	program
	// root is the checkout, and binary the built program.
	root, binary          string
	format, version, arch string
	// compression is that of a .deb.
	compression string
}

// spec is the part of nfpm's configuration that is used here.
type spec struct {
	Name          string            `json:"name"`
	Arch          string            `json:"arch"`
	Version       string            `json:"version"`
	VersionSchema string            `json:"version_schema"`
	Maintainer    string            `json:"maintainer"`
	Section       string            `json:"section"`
	Priority      string            `json:"priority"`
	Description   string            `json:"description"`
	Depends       []string          `json:"depends"`
	Recommends    []string          `json:"recommends"`
	Contents      []content         `json:"contents"`
	Scripts       map[string]string `json:"scripts"`
	Deb           map[string]string `json:"deb"`
	RPM           map[string]string `json:"rpm"`
}

type content struct {
	Source string                 `json:"src,omitempty"`
	Path   string                 `json:"dst"`
	Type   string                 `json:"type,omitempty"`
	Info   map[string]fs.FileMode `json:"file_info"`
}

func (s *spec) add(kind, path string, mode fs.FileMode, source string) {
	s.Contents = append(s.Contents, content{Source: source, Path: path, Type: kind, Info: map[string]fs.FileMode{"mode": mode}})
}

// packageVersion makes a pre-release sort before its release. In both formats a hyphen would start a revision instead.
func packageVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1), "-", ".")
}

// write makes the package in dir, and returns its path.
func (p pkg) write(ctx context.Context, dir string) (path string, err error) {
	stage, err := os.MkdirTemp("", "curator-package")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	s := p.spec()
	if err := errors.Join(p.addCompletions(s, stage), p.addScripts(s, stage)); err != nil {
		return "", err
	}
	config, err := json.Marshal(s) // which is YAML too
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, fmt.Sprintf("%s_%s_%s.%s", p.Name, s.Version, p.arch, p.format))
	pack := exec.CommandContext(ctx, "go", "run", nfpm, "package", "--config", "-", "--packager", p.format, "--target", path)
	pack.Stdin, pack.Env = bytes.NewReader(config), append(os.Environ(), "SOURCE_DATE_EPOCH="+cmp.Or(os.Getenv("SOURCE_DATE_EPOCH"), fileTime))
	_, err = output(pack)
	return path, err
}

func (p pkg) spec() *spec {
	s := &spec{
		Name: p.Name, Arch: p.arch, Version: packageVersion(p.version), VersionSchema: "none",
		Maintainer: "The Curator project", Section: "admin", Priority: "optional", Description: p.description, Recommends: p.recommends,
		Scripts: map[string]string{}, Deb: map[string]string{"compression": p.compression}, RPM: map[string]string{"buildhost": "localhost"},
	}
	if p.User != "" {
		s.Depends = []string{map[string]string{"deb": "passwd", "rpm": "shadow-utils"}[p.format]} // for useradd
	}
	docs := filepath.Join(p.root, "docs")
	s.add("", "/usr/bin/"+p.Name, 0o755, p.binary)
	s.add("", "/usr/share/doc/"+p.Name+"/"+p.manual, 0o644, filepath.Join(docs, p.manual))
	if p.Service {
		s.add("", "/usr/lib/systemd/system/"+p.Name+".service", 0o644, filepath.Join(docs, "deploy", p.Name+".service"))
		// It will hold a ticket.
		s.add("config|noreplace", "/etc/curator/"+p.Name+".env", 0o600, filepath.Join(docs, "deploy", p.Name+".env"))
	}
	if p.Timer != "" {
		for _, unit := range []string{p.Timer + ".timer", p.Timer + ".service"} {
			s.add("", "/usr/lib/systemd/system/"+unit, 0o644, filepath.Join(docs, "deploy", unit))
		}
		s.add("", "/usr/share/doc/"+p.Name+"/backups.md", 0o644, filepath.Join(docs, "backups.md"))
	}
	for _, folder := range p.folders {
		s.add("dir", folder, 0o755, "")
	}
	return s
}

// addCompletions needs only the program's name, since cobra's scripts ask the program itself for each completion.
func (p pkg) addCompletions(s *spec, stage string) error {
	bash, zsh, fish := filepath.Join(stage, "bash"), filepath.Join(stage, "zsh"), filepath.Join(stage, "fish")
	zshFolder := map[string]string{"deb": "vendor-completions", "rpm": "site-functions"}[p.format]
	s.add("", "/usr/share/bash-completion/completions/"+p.Name, 0o644, bash)
	s.add("", "/usr/share/zsh/"+zshFolder+"/_"+p.Name, 0o644, zsh)
	s.add("", "/usr/share/fish/vendor_completions.d/"+p.Name+".fish", 0o644, fish)
	named := &cobra.Command{Use: p.Name}
	return errors.Join(named.GenBashCompletionFileV2(bash, true), named.GenZshCompletionFile(zsh), named.GenFishCompletionFile(fish, true))
}

func (p pkg) addScripts(s *spec, stage string) error {
	if p.Unit() == "" {
		return nil
	}
	templates, err := template.ParseFS(scripts, "scripts/"+p.format+"/*")
	if err != nil {
		return err
	}
	for _, script := range templates.Templates() {
		var text bytes.Buffer
		path := filepath.Join(stage, script.Name())
		if err := errors.Join(script.Execute(&text, p.program), os.WriteFile(path, text.Bytes(), 0o600)); err != nil {
			return err
		}
		s.Scripts[script.Name()] = path
	}
	return nil
}
