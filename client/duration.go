package client

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Duration is a time.Duration that is written 30s, 5m, 7d, 1d12h or forever.
type Duration time.Duration

// Forever is a retention or a max_age without end.
const Forever Duration = -1

const day = 24 * time.Hour

// ParseDuration reads what String writes, and whatever time.ParseDuration reads that is not negative.
func ParseDuration(text string) (Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "forever" {
		return Forever, nil
	}
	bad := fmt.Errorf("%q is not a duration such as 500ms, 30s, 5m, 2h or 7d", text)
	if strings.ContainsAny(rest, "+-") {
		return 0, bad
	}
	var days time.Duration
	if count, after, ok := strings.Cut(rest, "d"); ok {
		hours, err := time.ParseDuration(count + "h")
		if err != nil || strings.Trim(count, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return 0, bad
		}
		if days, rest = 24*hours, after; rest == "" {
			return Duration(days), nil
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d > math.MaxInt64-days {
		return 0, bad
	}
	return Duration(days + d), nil
}

func (d Duration) String() string {
	if d == Forever {
		return "forever"
	}
	if d <= 0 {
		return time.Duration(d).String()
	}
	var text string
	rest := time.Duration(d)
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if rest >= unit.size {
			text += fmt.Sprintf("%d%s", rest/unit.size, unit.name)
			rest %= unit.size
		}
	}
	if rest > 0 {
		text += rest.String()
	}
	return text
}

// MarshalText is String.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is ParseDuration.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// Set is ParseDuration; with String and Type it makes *Duration a command-line flag.
func (d *Duration) Set(text string) error { return d.UnmarshalText([]byte(text)) }

// Type names the kind of value in a flag's help.
func (d *Duration) Type() string { return "duration" }
