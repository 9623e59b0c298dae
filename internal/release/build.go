package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	module        = "github.com/nodecurator/nodecurator"
	checksumsFile = "SHA256SUMS"
)

// build writes OUT/OS-ARCH/NAME, OUT/NAME_VERSION_ARCH.deb and .rpm and, last, the checksums of what it wrote.
func (r *release) build(ctx context.Context) error {
	root, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return fmt.Errorf("run this in a checkout of %s: %w", module, err)
	}
	if r.version == "" {
		git := exec.CommandContext(ctx, "git", "log", "-1", "--no-show-signature", "--abbrev=12", "--date=format-local:%Y%m%d%H%M%S", "--format=0.0.0-%cd-%h")
		git.Dir, git.Env = root, append(os.Environ(), "TZ=UTC")
		if r.version, err = output(git); err != nil {
			return fmt.Errorf("found no commit to name the build after, so give a --version: %w", err)
		}
	}
	if r.out, err = filepath.Abs(r.out); err != nil {
		return err
	}
	// A run that fails must not leave an earlier one's checksums beside its files.
	if err := os.Remove(filepath.Join(r.out, checksumsFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	var written []string
	for _, system := range r.systems {
		for _, arch := range r.architectures {
			fmt.Fprintf(r.progress, "Building %s for %s/%s\n", r.version, system, arch)
			files, err := r.buildFor(ctx, root, system, arch)
			if err != nil {
				return err
			}
			written = append(written, files...)
		}
	}
	if err := writeChecksums(r.out, written); err != nil {
		return err
	}
	fmt.Fprintf(r.progress, "Wrote the files that %s lists\n", filepath.Join(r.out, checksumsFile))
	return nil
}

// buildFor returns the paths of the files that it wrote.
func (r *release) buildFor(ctx context.Context, root, system, arch string) (written []string, err error) {
	for _, p := range programs {
		if system != "linux" && p.Service {
			continue
		}
		binary := filepath.Join(r.out, system+"-"+arch, p.Name)
		if system == "windows" {
			binary += ".exe"
		}
		compile := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false",
			"-ldflags=-s -w -X "+module+"/internal/version.release="+r.version, "-o", binary, "./cmd/"+p.Name)
		compile.Dir, compile.Env = root, append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0")
		if _, err := output(compile); err != nil {
			return nil, err
		}
		written = append(written, binary)
		if system != "linux" {
			continue
		}
		for _, format := range formats {
			file, err := pkg{program: p, format: format, root: root, binary: binary, version: r.version, arch: arch, compression: "xz"}.write(ctx, r.out)
			if err != nil {
				return nil, err
			}
			written = append(written, file)
		}
	}
	return written, nil
}

// writeChecksums writes what "sha256sum --check" reads in dir.
func writeChecksums(dir string, paths []string) error {
	sums := map[string][sha256.Size]byte{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		sums[filepath.ToSlash(name)] = sha256.Sum256(content)
	}
	var list []byte
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		list = fmt.Appendf(list, "%x  %s\n", sums[name], name)
	}
	return os.WriteFile(filepath.Join(dir, checksumsFile), list, 0o644)
}

// output runs cmd and returns what it printed, or an error with its complaints.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", cmd, err, out, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
