package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

// Removing a range's rows takes time in proportion to them, so a commit only adds the range to its
// namespace's deleted_ranges. Every read leaves those out, and a purger removes their rows in
// slices. A key that is written again is cut out of the set.
const (
	// sqlAddDeletedRanges is part of schema 2.
	sqlAddDeletedRanges = `
CREATE TYPE waybill_range AS RANGE (subtype = bytea, multirange_type_name = waybill_ranges);
ALTER TABLE waybill_namespaces ADD deleted_ranges waybill_ranges NOT NULL DEFAULT '{}'`

	sqlHideRanges = `
		UPDATE waybill_namespaces SET deleted_ranges = deleted_ranges + (
			SELECT range_agg(waybill_range(low, greatest(low, high))) FROM unnest($2::bytea[], $3::bytea[]) AS r (low, high)
		) WHERE id = $1`
	sqlShowKeys = `
		UPDATE waybill_namespaces SET deleted_ranges = deleted_ranges - written
		FROM (SELECT range_agg(waybill_range(key, key || decode('00', 'hex'))) FROM unnest($2::bytea[]) AS key) AS w (written)
		WHERE id = $1 AND deleted_ranges && written`

	// It removes the lowest $2 tuples, from at most $2 ranges, and takes all below where it stopped out
	// of the set, so that no slice walks over the dead rows of another. A long value is a tuple for each 2 kB.
	sqlPurge = `
		WITH spans AS MATERIALIZED (
			SELECT span, rank FROM unnest((SELECT deleted_ranges FROM waybill_namespaces WHERE id = $1)) WITH ORDINALITY AS s (span, rank)
			LIMIT $2::integer + 1
		), front AS MATERIALIZED (
			SELECT key, place, sum(tuples) OVER (ROWS UNBOUNDED PRECEDING) - tuples < $2 AS doomed
			FROM spans, LATERAL (
				SELECT key, ctid AS place, 1 + pg_column_size(value) / 2000 AS tuples FROM waybill_rows
				WHERE namespace = $1 AND key >= lower(span) AND key < upper(span) ORDER BY key LIMIT $2 + 1
			) AS r WHERE rank <= $2 LIMIT $2 + 1
		), removed AS (
			DELETE FROM waybill_rows WHERE ctid = ANY (ARRAY(SELECT place FROM front WHERE doomed))
		), spared AS (
			SELECT key FROM front WHERE NOT doomed UNION ALL SELECT lower(span) FROM spans WHERE rank > $2
		)
		UPDATE waybill_namespaces SET deleted_ranges = coalesce((
			SELECT deleted_ranges * waybill_ranges(waybill_range(key, NULL)) FROM (SELECT key FROM spared ORDER BY key LIMIT 1) AS first
		), '{}') WHERE id = $1
		RETURNING (SELECT count(*) FROM unnest(deleted_ranges))`

	sliceTuples = 4096
	// Each read loads the whole set, so past maxDeletedRanges a commit first runs up to catchUpSlices.
	// A restore over an interrupted one gets there, since each of its rows splits a range.
	maxDeletedRanges = 32 << 10
	catchUpSlices    = 16
	purgeRetry       = time.Second
)

// queueRangeDeletes must be followed by the batch's writes.
func (s *namespaceStore) queueRangeDeletes(p *pipeline, batch *store.Batch) {
	var from, to, written [][]byte
	for _, r := range batch.RangeDeletes {
		from, to = append(from, notNull(r.From)), append(to, notNull(r.To))
	}
	if len(from) > 0 {
		p.add(sqlHideRanges, s.id, from, to)
		s.deletedRanges.Add(int64(len(from)))
	}
	if s.deletedRanges.Load() == 0 {
		return
	}
	for _, w := range batch.Writes {
		written = append(written, notNull(w.Key))
	}
	if len(written) > 0 {
		p.add(sqlShowKeys, s.id, written)
	}
}

// startPurger needs the turn, unless the store is not yet in use.
func (s *namespaceStore) startPurger() {
	if s.deletedRanges.Load() > 0 && !s.purging {
		s.purging = true
		go s.purge()
	}
}

// purge rests for as long as each slice took, which leaves commits at least half of the time.
// What it leaves when the store closes, the namespace's next owner purges.
func (s *namespaceStore) purge() {
	for more, logged := true, false; more; {
		var rest time.Duration
		err := s.inTurn(s.life, func(ctx context.Context) error {
			started := time.Now()
			err := s.purgeSlice(ctx)
			rest, more = time.Since(started), s.deletedRanges.Load() > 0
			s.purging = more
			return err
		})
		if s.life.Err() != nil || errors.Is(err, store.ErrFenced) {
			return
		}
		if err != nil {
			rest = purgeRetry
			if !logged {
				s.db.logger.Warn("deleted rows could not be removed yet", "namespace", s.name, "error", err)
			}
		}
		logged = err != nil
		time.Sleep(min(rest, purgeRetry))
	}
}

// catchUpPurge never fails a commit. That would reload the namespace, only to meet the same ranges again.
func (s *namespaceStore) catchUpPurge(ctx context.Context) {
	for i := 0; i < catchUpSlices && s.deletedRanges.Load() > maxDeletedRanges; i++ {
		if s.inTurn(ctx, s.purgeSlice) != nil {
			return
		}
	}
}

// purgeSlice needs the turn. Slices shrink until they fit in the operator's timeouts, and in callTimeout.
func (s *namespaceStore) purgeSlice(ctx context.Context) error {
	var left int64
	err := s.change(ctx, func(conn *pgx.Conn, fence ...any) error {
		var batch pgx.Batch
		batch.Queue(sqlFenceChange, fence...)
		batch.Queue(sqlPurge, s.id, s.slice).QueryRow(func(row pgx.Row) error { return row.Scan(&left) })
		return conn.SendBatch(ctx, &batch).Close()
	})
	switch state := sqlState(err); {
	case err == nil:
		s.deletedRanges.Store(left)
		s.slice = min(s.slice+s.slice/16+1, sliceTuples)
	case state == stateCanceled, state == stateTransactionTimeout, errors.Is(err, context.DeadlineExceeded):
		s.slice = max(s.slice/4, 1)
	}
	return err
}
