// Package outbox publishes the rows that an application inserts into a PostgreSQL table.
//
// It reads the oldest rows, publishes them under their dedup keys, and then deletes them. There is
// no cursor, which would skip a row whose transaction commits after a later one's. Nor does it
// lock rows or keep a transaction open, so a Waybill that is slow or frozen holds nothing up in the
// application's database. Two readers may then overlap, as at a failover, and do no harm: the dedup
// keys drop the repeats, and a row is missing from a read only if it has been published already.
package outbox

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"waybill/internal/base/wait"
	"waybill/internal/bridge"
)

const (
	// An empty table is polled at pauses that double from the first to the longest. NOTIFY would be
	// quicker, but it makes all of the application's commits that use it take one lock.
	firstPause   = 5 * time.Millisecond
	longestPause = 200 * time.Millisecond

	lagInterval = time.Second
	// maxCountedRows bounds what measuring a deep backlog costs the database.
	maxCountedRows = 1_000_000
	// stopGrace is for deleting what has been published, once the reader is told to stop.
	stopGrace = 3 * time.Second
)

// Read is the bridge.Reader of outbox sources.
func Read(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
	config, err := configOf(source.Outbox, dial)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	// The driver lists every try, and one with TLS that the server declined would come first.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal
	}
	if err != nil {
		return err
	}
	// Queries outlast the loops, because one that is cancelled takes the connection with it.
	queries, endQueries := context.WithCancel(context.WithoutCancel(ctx))
	defer endQueries()
	defer conn.Close(queries)
	loops, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, endQueries) })

	r := &reader{table: &table{name: source.Outbox.TableName(), conn: conn}, sink: sink}
	loops.Go(func() error { return r.publish(ctx, queries) })
	loops.Go(func() error {
		return r.measureLag(ctx, queries, max(maxCountedRows, min(source.MaxLag, math.MaxInt64-1)+1))
	})
	return loops.Wait()
}

type reader struct {
	table *table
	sink  *bridge.Sink
	// left holds the ids of the rows that are too large to read, which stay in the table.
	left []int64
}

func (r *reader) publish(ctx, queries context.Context) error {
	// Rows that cannot be deleted would be published again each time their dedup keys expire.
	if err := r.table.remove(queries, nil); err != nil {
		return err
	}
	for pause := firstPause; ctx.Err() == nil; {
		rows, err := r.table.oldest(queries, r.left)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			r.sink.Healthy()
			wait.Sleep(ctx, pause)
			pause = min(2*pause, longestPause)
			continue
		}
		pause = firstPause
		if err := r.sink.Store(ctx, r.messagesOf(rows)); err != nil {
			return err
		}
		if err := r.table.remove(queries, slices.DeleteFunc(rows, func(row row) bool { return row.tooLargeToRead() })); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) messagesOf(rows []row) []bridge.Message {
	messages := make([]bridge.Message, len(rows))
	for i := range rows {
		if messages[i] = rows[i].message(r.table.name); rows[i].tooLargeToRead() {
			r.left = append(r.left, rows[i].ID)
		}
	}
	return messages
}

// measureLag has a loop of its own, since lag matters most while a publish is being held back.
func (r *reader) measureLag(ctx, queries context.Context, limit int64) error {
	for {
		began := time.Now()
		// A backlog that is too deep to count in time must still be published.
		if waiting, err := r.table.count(queries, limit); err == nil {
			r.sink.SetLag(waiting)
		} else if !timedOut(err) {
			return err
		}
		// Counting gets at most a tenth of the connection's time.
		if !wait.Sleep(ctx, max(lagInterval, min(10*time.Since(began), queryTimeout))) {
			return nil
		}
	}
}
