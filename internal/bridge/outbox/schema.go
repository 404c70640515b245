package outbox

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"waybill/internal/event"
)

// DDL is the SQL that makes an outbox table, whose name is NAME or SCHEMA.NAME.
//
// The checks refuse, while the application can still do something about it, a row that would
// otherwise be set aside. The identity must keep CACHE 1: with more, each session draws from a
// range of its own, and ids no longer follow the order of inserts.
func DDL(table string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    id           bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    key          text CHECK (octet_length(key) <= %[2]d),
    type         text CHECK (octet_length(type) <= %[3]d),
    version      text CHECK (octet_length(version) <= %[3]d),
    content_type text CHECK (octet_length(content_type) <= %[3]d),
    headers      jsonb CHECK (jsonb_typeof(headers) IN ('object', 'null') AND octet_length(headers::text) <= %[4]d),
    body         text CHECK (octet_length(body) <= %[5]d),
    body_bytes   bytea CHECK (octet_length(body_bytes) <= %[5]d),
    dedup_key    text NOT NULL DEFAULT gen_random_uuid() CHECK (octet_length(dedup_key) BETWEEN 1 AND %[3]d),
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    CONSTRAINT body_or_body_bytes CHECK (body IS NULL OR body_bytes IS NULL)
);
`, quoted(table), event.MaxKeyBytes, event.MaxLabelBytes, event.MaxMetadataBytes, event.MaxBodyBytes)
}

func quoted(table string) string { return pgx.Identifier(strings.Split(table, ".")).Sanitize() }
