package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// DefaultOutboxTable is the table of an Outbox that names none.
const DefaultOutboxTable = "waybill_outbox"

// Outbox is a table in an application's PostgreSQL database.
type Outbox struct {
	URL   string `json:"url"`
	Table string `json:"table,omitempty"`
	TLS   *TLS   `json:"tls,omitempty"`
}

// Kind implements Remote.
func (*Outbox) Kind() string { return "outbox" }

// TableName is Table or its default.
func (o *Outbox) TableName() string { return cmp.Or(o.Table, DefaultOutboxTable) }

func (o *Outbox) String() string {
	return fmt.Sprintf("outbox table %s at %s", o.TableName(), withoutCredentials(o.URL))
}

// Validate implements Remote.
func (o *Outbox) Validate() error {
	u, err := parseURL("url", o.URL, "postgres", "postgresql")
	if err != nil {
		return err
	}
	return cmp.Or(
		allowParameters("url", u, "sslmode", "application_name", "connect_timeout", "search_path", "channel_binding"),
		checkOutboxLogin(u),
		CheckOutboxTable(o.TableName()),
		o.TLS.validate(u.Query().Get("sslmode") != "disable"),
	)
}

func checkOutboxLogin(u *url.URL) error {
	query := u.Query()
	switch {
	case u.User.Username() == "":
		return errors.New("url needs a user, as in postgres://USER:PASSWORD@HOST/DATABASE")
	case strings.Contains(u.Host, ","):
		return errors.New("url may name only one host")
	// A misspelt mode must not fall back to a weaker one.
	case !slices.Contains([]string{"", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"}, query.Get("sslmode")):
		return errors.New("url's sslmode must be disable, allow, prefer, require, verify-ca or verify-full")
	case !slices.Contains([]string{"", "disable", "prefer", "require"}, query.Get("channel_binding")):
		return errors.New("url's channel_binding must be disable, prefer or require")
	}
	return nil
}

// CheckOutboxTable takes NAME or SCHEMA.NAME. PostgreSQL would silently cut a longer name.
func CheckOutboxTable(table string) error {
	const maxNameBytes = 63
	parts := strings.Split(table, ".")
	if len(parts) > 2 || slices.ContainsFunc(parts, func(name string) bool { return name == "" || len(name) > maxNameBytes }) {
		return fmt.Errorf("table must be NAME or SCHEMA.NAME, each of 1 to %d bytes", maxNameBytes)
	}
	return CheckText("table", table)
}

// Credentials implements Remote.
func (o *Outbox) Credentials() Credentials { return Credentials{URL: &o.URL, Secrets: o.TLS.secrets()} }
