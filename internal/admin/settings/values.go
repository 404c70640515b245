package settings

import (
	"cmp"
	"fmt"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/broker/errs"
)

// refusal is an error of one of the broker's kinds, whose text does not name that kind.
type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(errs.ErrInvalid, format, args...) }

// ParsePoint reads a point in a log. None is latest, for which the zero time stands.
func ParsePoint(field, text string) (time.Time, error) {
	at, err := admin.ParsePoint(cmp.Or(text, client.Latest))
	if err != nil {
		return at, invalid("%s must be earliest, latest or a time such as 2026-01-31T09:00:00Z, not %q", field, text)
	}
	return at, nil
}

func showDuration(d time.Duration) *client.Duration { return new(client.Duration(d)) }

// override replaces a default with what was given, if anything was.
func override(setting *time.Duration, given *client.Duration) {
	if given != nil {
		*setting = time.Duration(*given)
	}
}

func bytesOrNil(s string) []byte {
	if s == "" {
		return nil
	}
	return []byte(s)
}
