package daemon

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// LogFlags adds --log-format and --log-level. Once the flags are parsed, the result makes a logger on stderr.
func LogFlags(flags *pflag.FlagSet) func() *slog.Logger {
	format := &choice{value: "text", options: []string{"text", "json"}}
	level := &choice{value: "info", options: []string{"debug", "info", "warn", "error"}}
	flags.Var(format, "log-format", "form of log lines")
	flags.Var(level, "log-level", "least severe level to log")
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	return func() *slog.Logger {
		options := &slog.HandlerOptions{Level: levels[level.value]}
		if format.value == "json" {
			return slog.New(slog.NewJSONHandler(os.Stderr, options))
		}
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
}

// choice is a flag that takes one of a few words, in any case.
type choice struct {
	value   string
	options []string
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return strings.Join(c.options, "|") }

func (c *choice) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(c.options, value) {
		return fmt.Errorf("use one of %s", strings.Join(c.options, ", "))
	}
	c.value = value
	return nil
}
