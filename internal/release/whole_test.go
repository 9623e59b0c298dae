package main

import (
	"debug/elf"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var whole = flag.Bool("whole", false, "also build a whole release, and install the last commit with the go command; give a long -timeout")

func needWhole(t *testing.T) {
	if !*whole {
		t.Skip("this compiles everything afresh, so it needs -whole")
	}
}

func TestAWholeRelease(t *testing.T) {
	needWhole(t)
	out, unpacked := t.TempDir(), t.TempDir()
	run(t, "go", "run", ".", "--version", "1.2.3", "--out", out)
	checked := runIn(t, out, nil, "sha256sum", "--check", "--strict", checksumsFile)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, p := range programs {
			name := p.Name + "_1.2.3_" + arch + ".deb"
			contains(t, checked, name+": OK", "linux-"+arch+"/"+p.Name+": OK")
			run(t, "dpkg-deb", "--extract", filepath.Join(out, name), filepath.Join(unpacked, arch))
			binary, err := elf.Open(filepath.Join(unpacked, arch, "usr/bin", p.Name))
			must(t, err)
			if binary.Machine != machine || binary.Section(".interp") != nil {
				t.Errorf("%s holds no static binary for %v", name, machine)
			}
			must(t, binary.Close())
		}
	}

	again := t.TempDir()
	run(t, "go", "run", ".", "--version", "1.2.3", "--arch", runtime.GOARCH, "--out", again)
	contains(t, read(t, out, checksumsFile), strings.Split(read(t, again, checksumsFile), "\n")...)

	bin := filepath.Join(unpacked, runtime.GOARCH, "usr/bin")
	for _, p := range programs {
		contains(t, run(t, filepath.Join(bin, p.Name), "--version"), " 1.2.3")
	}
	runJob(t, bin)
}

// Nothing leaves the machine: this module comes from a local repository, and the others from the module cache.
func TestTheGoCommandFetchesTheModule(t *testing.T) {
	needWhole(t)
	const tag = "v0.999.0"
	scratch := t.TempDir()
	repository, gitConfig, bin := filepath.Join(scratch, "repository"), filepath.Join(scratch, "gitconfig"), filepath.Join(scratch, "bin")
	must(t, os.WriteFile(gitConfig, []byte("[url \"file://"+repository+"\"]\n\tinsteadOf = https://"+module+"\n"), 0o600))
	env := []string{
		"GIT_CONFIG_GLOBAL=" + gitConfig, "GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOSUMDB=off", "GOWORK=off",
		"GOPROXY=file://" + run(t, "go", "env", "GOMODCACHE") + "/cache/download", "GOMODCACHE=" + filepath.Join(scratch, "modules"), "GOBIN=" + bin,
		// As in a release, whose compiled packages then serve here too.
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
	}
	runIn(t, root, nil, "go", "mod", "download")
	runIn(t, root, env, "git", "clone", "--quiet", "--bare", ".", repository)
	runIn(t, repository, env, "git", "tag", tag)

	runIn(t, scratch, env, "go", "install", module+"/cmd/...@"+tag)
	for _, p := range programs {
		contains(t, run(t, filepath.Join(bin, p.Name), "--version"), " "+tag)
	}

	consumer := newConsumer(t, "")
	runIn(t, consumer, env, "go", "get", module+"/curator/curatortest@"+tag)
	contains(t, runIn(t, consumer, env, "go", "test", "-v", "-count=1", "-vet=off"), "--- PASS: TestConsumer")
	runJob(t, bin)
}
