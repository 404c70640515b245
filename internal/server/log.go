package server

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"waybill/internal/observe/loglimit"
)

const defaultRepeatRate = 10

// LogSettings describes the log, which goes to standard error.
type LogSettings struct {
	Level slog.Level `yaml:"level"`
	// Format is text (the default) or json.
	Format string `yaml:"format"`
	// FailureRate bounds each subscription's lines about failed attempts, and RepeatRate each other
	// kind of line. Both are lines a second; zero is the default, and negative is no limit.
	FailureRate int `yaml:"failure_rate"`
	RepeatRate  int `yaml:"repeat_rate"`
}

// Validate implements yamlfile.Validator.
func (l *LogSettings) Validate() error {
	l.Format = strings.ToLower(l.Format)
	if l.Format != "" && l.Format != "text" && l.Format != "json" {
		return fmt.Errorf("unknown log format %q: use text or json", l.Format)
	}
	return nil
}

func (s *Server) openLog() {
	s.unlimitedLogger = cmp.Or(s.Settings.Logger, s.Settings.Log.logger())
	s.logLimiter = loglimit.New(s.unlimitedLogger, cmp.Or(s.Settings.Log.RepeatRate, defaultRepeatRate))
	s.Logger = s.logLimiter.Logger()
}

func (l *LogSettings) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: l.Level}
	if strings.EqualFold(l.Format, "json") {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
