package documents

import "waybill/internal/broker/rows"

// Key is the key of a document's row. With an empty name it is the start of every key of the kind.
func Key(kind, name string) rows.Key { return key(kind, name) }
