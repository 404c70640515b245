package postgres

// sqlAddDeletedRanges is part of schema 2. The column holds a rangeSet.
const sqlAddDeletedRanges = `ALTER TABLE waybill_namespaces ADD deleted_ranges bytea[] NOT NULL DEFAULT '{}'`
