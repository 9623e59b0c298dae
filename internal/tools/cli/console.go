package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/nodecurator/nodecurator/internal/nodeview"
)

// console is stdout, stderr, and on a terminal one line of progress that gives way to both. It is safe for
// concurrent use. Its methods strip terminal escapes; whoever writes to a stream directly must do that too.
type console struct {
	stdout, stderr *stream
	// live says that stderr is a terminal on which a line can be redrawn.
	live bool

	mu       sync.Mutex
	progress string
	since    time.Time
	redraw   *time.Timer
	// drawn is how many columns of the terminal's last line the progress covers.
	drawn int
}

type stream struct {
	console *console
	file    *os.File
	// err is the first write that failed, so that lost output cannot pass for success.
	err error
}

func newConsole(stdout, stderr *os.File) *console {
	c := &console{live: term.IsTerminal(int(stderr.Fd())) && os.Getenv("TERM") != "dumb"}
	c.stdout, c.stderr = &stream{console: c, file: stdout}, &stream{console: c, file: stderr}
	return c
}

func (s *stream) Write(p []byte) (int, error) {
	s.console.mu.Lock()
	defer s.console.mu.Unlock()
	s.console.erase()
	n, err := s.file.Write(p)
	if s.err == nil {
		s.err = err
	}
	return n, err
}

// resultf prints one line on stdout.
func (c *console) resultf(format string, args ...any) {
	fmt.Fprintln(c.stdout, nodeview.Printable(fmt.Sprintf(format, args...)))
}

// notef prints one line on stderr.
func (c *console) notef(format string, args ...any) {
	fmt.Fprintln(c.stderr, nodeview.Printable(fmt.Sprintf(format, args...)))
}

// progressf says what the command is waiting for: in place on a terminal, and elsewhere in a line for each change.
func (c *console) progressf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); c.setProgress(text) && !c.live {
		c.notef("%s", text)
	}
}

// tickf is progressf for what changes too often to be worth a line, such as a count. Only a terminal shows it.
func (c *console) tickf(format string, args ...any) {
	if c.live {
		c.setProgress(fmt.Sprintf(format, args...))
	}
}

// endProgress takes the progress away. The end of the command does that too.
func (c *console) endProgress() { c.setProgress("") }

const frameTime = 125 * time.Millisecond

func (c *console) setProgress(text string) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed, c.progress = text != c.progress, text
	if text == "" {
		c.erase()
	} else if c.live && c.redraw == nil {
		c.since, c.redraw = time.Now(), time.AfterFunc(frameTime, c.draw)
	}
	return changed
}

func (c *console) draw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress == "" {
		c.redraw = nil
		return
	}
	elapsed := time.Since(c.since)
	line := fmt.Sprintf("%c [%s] %s", `|/-\`[elapsed/frameTime%4], elapsed.Truncate(time.Second), nodeview.Printable(c.progress))
	// A line that wraps cannot be redrawn.
	if width, _, err := term.GetSize(int(c.stderr.file.Fd())); err == nil && width > 4 && utf8.RuneCountInString(line) >= width {
		line = fmt.Sprintf("%.*s...", width-4, line)
	}
	fmt.Fprintf(c.stderr.file, "\r%-*s\r", c.drawn, line)
	c.drawn = utf8.RuneCountInString(line)
	c.redraw.Reset(frameTime)
}

func (c *console) erase() {
	if c.drawn > 0 {
		fmt.Fprint(c.stderr.file, "\r"+strings.Repeat(" ", c.drawn)+"\r")
		c.drawn = 0
	}
}
