package remote

import (
	"cmp"
	"fmt"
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
		CheckText("table", o.Table),
		o.TLS.validate(u.Query().Get("sslmode") != "disable"),
	)
}

// Credentials implements Remote.
func (o *Outbox) Credentials() Credentials { return Credentials{URL: &o.URL, Secrets: o.TLS.secrets()} }
