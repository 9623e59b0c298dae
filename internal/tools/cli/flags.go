package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// outputFlag adds -o, which takes one of formats. The first is the default.
func outputFlag(cmd *cobra.Command, formats ...string) *string {
	c := &choice{value: formats[0], allowed: formats}
	cmd.Flags().VarP(c, "output", "o", "output `FORMAT`: "+strings.Join(formats, ", "))
	completeFlag(cmd, "output", words(formats...))
	return &c.value
}

// selectorFlag adds -l, for a command that only reads: empty means every node.
func selectorFlag(e *env, cmd *cobra.Command) *string {
	var s selectorValue
	cmd.Flags().VarP(&s, "selector", "l", "only the nodes that match a label `SELECTOR`, such as rack=r4,!spare")
	completeFlag(cmd, "selector", e.completeSelector)
	return &s.text
}

// selectorValue refuses a second -l. Were the last to win, a change would reach nodes that the first ruled out.
type selectorValue struct {
	text  string
	given bool
}

func (s *selectorValue) String() string { return s.text }
func (s *selectorValue) Type() string   { return "string" }

func (s *selectorValue) Set(text string) error {
	if s.given && text != s.text {
		return errors.New("give -l once, with commas between its terms")
	}
	s.text, s.given = text, true
	return nil
}

const day = 24 * time.Hour

// span is a flag for a positive length of time, which may start with days. It is zero until it is set.
type span time.Duration

var leadingDays = regexp.MustCompile(`^(\d{1,5})d`)

func (s *span) Type() string { return "duration" }

func (s *span) String() string {
	if *s == 0 {
		return ""
	}
	return formatSpan(time.Duration(*s))
}

func (s *span) Set(text string) error {
	d, err := time.ParseDuration(leadingDays.ReplaceAllStringFunc(text, func(days string) string {
		n, _ := strconv.Atoi(strings.TrimSuffix(days, "d"))
		return strconv.Itoa(n*24) + "h"
	}))
	if err != nil || d <= 0 {
		return errors.New("use a length of time above zero, such as 90s, 15m, 12h or 30d")
	}
	*s = span(d)
	return nil
}

// proto is nil if the flag was not given.
func (s *span) proto() *durationpb.Duration {
	if *s == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*s))
}

// formatSpan writes what [span] reads.
func formatSpan(d time.Duration) string {
	if d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return d.String()
}
