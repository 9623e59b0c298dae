package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

//go:embed scripts
var scripts embed.FS

// fileTime dates every file in a package, unless SOURCE_DATE_EPOCH does, so that builds repeat. It is 2026-01-01.
const fileTime = "1767225600"

// deb is one Debian package to make.
type deb struct {
	program
	// root is the checkout, and binary the built program.
	root, binary  string
	version, arch string
	// compression is as for dpkg-deb's -Z.
	compression string
}

// tree holds files and empty folders by their paths in a package.
type tree map[string]file

type file struct {
	mode    fs.FileMode
	content []byte
}

// debianVersion makes a pre-release sort before its release. A hyphen would start a Debian revision instead.
func debianVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1), "-", ".")
}

// write makes the package in dir, and returns its path.
func (d deb) write(ctx context.Context, dir string) (path string, err error) {
	files, err := d.contents()
	if err != nil {
		return "", err
	}
	if err := d.addControl(files); err != nil {
		return "", err
	}
	stage, err := os.MkdirTemp("", "curator-deb")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	if err := files.write(stage); err != nil {
		return "", err
	}
	path = filepath.Join(dir, fmt.Sprintf("%s_%s_%s.deb", d.Name, debianVersion(d.version), d.arch))
	pack := exec.CommandContext(ctx, "dpkg-deb", "--root-owner-group", "-Z"+d.compression, "--build", stage, path)
	pack.Env = append(os.Environ(), "SOURCE_DATE_EPOCH="+cmp.Or(os.Getenv("SOURCE_DATE_EPOCH"), fileTime))
	_, err = output(pack)
	return path, err
}

// contents returns what the package installs.
func (d deb) contents() (tree, error) {
	files := tree{}
	var errs []error
	add := func(path string, mode fs.FileMode, source string) {
		content, err := os.ReadFile(source)
		files[path], errs = file{mode, content}, append(errs, err)
	}
	docs := filepath.Join(d.root, "docs")
	add("usr/bin/"+d.Name, 0o755, d.binary)
	add("usr/share/doc/"+d.Name+"/"+d.manual, 0o644, filepath.Join(docs, d.manual))
	if d.Service {
		add("usr/lib/systemd/system/"+d.Name+".service", 0o644, filepath.Join(docs, "deploy", d.Name+".service"))
		// It will hold a ticket.
		add("etc/curator/"+d.Name+".env", 0o600, filepath.Join(docs, "deploy", d.Name+".env"))
	}
	for _, folder := range d.folders {
		files[folder] = file{mode: fs.ModeDir}
	}

	// Cobra's scripts ask the program itself for each completion, so they need only its name.
	var bash, zsh, fish bytes.Buffer
	named := &cobra.Command{Use: d.Name}
	errs = append(errs, named.GenBashCompletionV2(&bash, true), named.GenZshCompletion(&zsh), named.GenFishCompletion(&fish, true))
	files["usr/share/bash-completion/completions/"+d.Name] = file{0o644, bash.Bytes()}
	files["usr/share/zsh/vendor-completions/_"+d.Name] = file{0o644, zsh.Bytes()}
	files["usr/share/fish/vendor_completions.d/"+d.Name+".fish"] = file{0o644, fish.Bytes()}
	return files, errors.Join(errs...)
}

// addControl adds the folder DEBIAN, which describes the other files.
func (d deb) addControl(files tree) error {
	var sums, conffiles []byte
	kibibytes := 0
	for _, path := range slices.Sorted(maps.Keys(files)) {
		f := files[path]
		kibibytes += (len(f.content) + 1023) / 1024
		switch {
		case f.mode.IsDir():
		case strings.HasPrefix(path, "etc/"):
			conffiles = fmt.Appendf(conffiles, "/%s\n", path)
		default:
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(f.content), path)
		}
	}
	files["DEBIAN/md5sums"] = file{0o644, sums}
	files["DEBIAN/control"] = file{0o644, fmt.Appendf(nil,
		"Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: The Curator project\nSection: admin\nPriority: optional\nInstalled-Size: %d\n%s",
		d.Name, debianVersion(d.version), d.arch, kibibytes, d.control)}
	if !d.Service {
		return nil
	}
	files["DEBIAN/conffiles"] = file{0o644, conffiles}
	templates, err := template.ParseFS(scripts, "scripts/*")
	if err != nil {
		return err
	}
	for _, script := range templates.Templates() {
		var text bytes.Buffer
		if err := script.Execute(&text, d.program); err != nil {
			return err
		}
		files["DEBIAN/"+script.Name()] = file{0o755, text.Bytes()}
	}
	return nil
}

// write puts the tree below dir, with modes that the umask has no part in.
func (t tree) write(dir string) error {
	for name, f := range t {
		path := filepath.Join(dir, name)
		if f.mode.IsDir() {
			if err := os.MkdirAll(path, 0o755); err != nil {
				return err
			}
		} else if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, f.content, f.mode), os.Chmod(path, f.mode)); err != nil {
			return err
		}
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(path, 0o755)
	})
}
