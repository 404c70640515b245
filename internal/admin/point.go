package admin

import (
	"fmt"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

const exampleTime = "2026-01-31T09:00:00Z"

// ParsePoint reads a point in a log: earliest, latest, which is the zero time, or a time. It refuses
// a time with no zone, which the server and the operator might read differently.
func ParsePoint(text string) (time.Time, error) {
	switch strings.ToLower(text) {
	case client.Latest:
		return time.Time{}, nil
	case client.Earliest:
		return catalog.Earliest, nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil {
		return at, fmt.Errorf("%w: %q is not earliest, latest or a time with its zone such as %s", errs.ErrInvalid, text, exampleTime)
	}
	if at.Before(catalog.Earliest) {
		return catalog.Earliest, nil
	}
	return at.UTC(), nil
}

// ParseTypedPoint is ParsePoint for what a person types, which may also say how long ago.
func ParseTypedPoint(text string, now time.Time) (time.Time, error) {
	if ago, err := client.ParseDuration(text); err == nil && ago != client.Forever {
		return now.Add(-time.Duration(ago)), nil
	}
	at, err := ParsePoint(text)
	if err != nil {
		err = fmt.Errorf("%w, or a duration ago such as 2h", err)
	}
	return at, err
}

// FormatPoint writes what ParsePoint reads.
func FormatPoint(at time.Time) string {
	switch {
	case at.IsZero():
		return client.Latest
	case at.Equal(catalog.Earliest):
		return client.Earliest
	}
	return at.UTC().Format(time.RFC3339Nano)
}
