package bench

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/nodecurator/nodecurator/internal/version"
)

// unit writes a figure.
type unit func(float64) string

func count(n int) string { return humanize.Comma(int64(n)) }

// figure keeps three digits, which is more than runs agree on.
func figure(v float64) string {
	if v < 99.95 {
		return fmt.Sprintf("%.3g", v)
	}
	step := math.Pow(10, math.Floor(math.Log10(v+0.5))-2)
	return humanize.Comma(int64(math.Round(v/step) * step))
}

func perSecond(v float64) string { return figure(v) + "/s" }

func mebibytes(v float64) string { return figure(v/(1<<20)) + " MiB" }

func kibibytes(v float64) string { return figure(v/(1<<10)) + " KiB" }

func cores(v float64) string { return figure(v) + " cores" }

func times(v float64) string { return figure(v) + "×" }

func seconds(v float64) string {
	switch {
	case v >= 1:
		return figure(v) + " s"
	case v >= 1e-3:
		return figure(v*1e3) + " ms"
	}
	return figure(v*1e6) + " µs"
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// page is Markdown.
type page struct{ strings.Builder }

func (p *page) textf(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

func (p *page) table(heads ...string) {
	p.WriteString("\n")
	p.row(heads...)
	p.WriteString(strings.Repeat("|---", len(heads)) + "|\n")
}

func (p *page) row(cells ...string) { p.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

// print writes the results, after the command and the hardware.
func (o *Options) print(began time.Time, results *page) error {
	_, err := io.WriteString(o.Out, fmt.Sprintf("    %s\n\nCurator %s on %s. It took %v.\n%s",
		o.Command, version.String(), hardware(o.Dir), time.Since(began).Round(time.Second), results))
	return err
}

// hardware leaves out what it cannot find.
func hardware(dir string) string {
	facts := []string{fmt.Sprintf("%d cores, shared by clients and servers", runtime.NumCPU())}
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 && cpus[0].ModelName != "" {
			facts = append(facts, cpus[0].ModelName)
		}
		if memory, _ := fs.Meminfo(); memory.MemTotalBytes != nil {
			facts = append(facts, humanize.IBytes(*memory.MemTotalBytes)+" of memory")
		}
	}
	var kernel unix.Utsname
	if unix.Uname(&kernel) == nil {
		facts = append(facts, "Linux "+unix.ByteSliceToString(kernel.Release[:]))
	}
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Type == unix.TMPFS_MAGIC {
		facts = append(facts, "data on tmpfs, WHERE FSYNC COSTS NOTHING (choose a disk with --dir)")
	}
	return strings.Join(append(facts, runtime.Version()), "; ")
}
