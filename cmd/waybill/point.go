package main

import (
	"errors"
	"time"

	"waybill/internal/admin"
)

// point is a flag that names a place in a log, in the form that the API takes.
type point string

const pointUsage = "earliest, an RFC 3339 time, or a duration ago such as 2h"

func (p *point) String() string { return string(*p) }
func (p *point) Type() string   { return "point" }

func (p *point) Set(text string) error {
	at, err := admin.ParseTypedPoint(text, time.Now())
	if err != nil {
		return errors.New("write earliest, latest, a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 2h")
	}
	*p = point(admin.FormatPoint(at))
	return nil
}

func asPoint(text string) (any, error) {
	var p point
	err := p.Set(text)
	return p, err
}
