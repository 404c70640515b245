package server

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
)

// LogSettings describes the log, which goes to standard error.
type LogSettings struct {
	Level slog.Level `yaml:"level"`
	// Format is text (the default) or json.
	Format string `yaml:"format"`
}

// Validate implements yamlfile.Validator.
func (l *LogSettings) Validate() error {
	l.Format = strings.ToLower(l.Format)
	if l.Format != "" && l.Format != "text" && l.Format != "json" {
		return fmt.Errorf("unknown log format %q: use text or json", l.Format)
	}
	return nil
}

func (l *LogSettings) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: l.Level}
	if l.Format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
