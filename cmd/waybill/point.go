package main

import (
	"errors"
	"strings"
	"time"

	"waybill/client"
)

// point is a flag that names a place in a log, in the form that the API takes.
type point string

const pointUsage = "earliest, an RFC 3339 time, or a duration ago such as 2h"

func (p *point) String() string { return string(*p) }
func (p *point) Type() string   { return "point" }

// Set refuses a time with no zone, which the server and the operator might read differently.
func (p *point) Set(text string) error {
	if word := strings.ToLower(text); word == client.Earliest || word == client.Latest {
		*p = point(word)
		return nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		ago, err := client.ParseDuration(text)
		if err != nil || ago == client.Forever {
			return errors.New("write earliest, latest, a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 2h")
		}
		at = time.Now().Add(-time.Duration(ago))
	}
	*p = point(at.UTC().Format(time.RFC3339Nano))
	return nil
}

func asPoint(text string) (any, error) {
	var p point
	err := p.Set(text)
	return p, err
}
