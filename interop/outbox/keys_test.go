package outbox

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/receiver"
)

// newKeys also makes the table "effects", in which a handler that ran twice leaves two rows.
func newKeys(t *testing.T, opts receiver.Options) (*database, *receiver.Keys) {
	db := newDatabase(t)
	db.run("CREATE TABLE effects (body text, once int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	keys := must(receiver.New(db.DB, opts))
	check(keys.CreateTable(t.Context()))
	return db, keys
}

func takeEffect(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", string(d.Body))
	return err
}

func TestConcurrentRepeatsTakeEffectOnce(t *testing.T) {
	const repeats = 8
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		for name, firstResult := range map[string]error{"the first commits": nil, "the first fails": errors.New("out of boxes")} {
			t.Run(level.String()+"/"+name, func(t *testing.T) {
				db, keys := newKeys(t, receiver.Options{Isolation: level, HandleReplays: level == sql.LevelRepeatableRead})
				var calls, duplicates atomic.Int32
				allWaiting := make(chan struct{})
				handle := keys.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
					if err := takeEffect(ctx, tx, d); err != nil || calls.Add(1) > 1 {
						return err
					}
					<-allWaiting
					return firstResult
				})
				var attempts sync.WaitGroup
				for range 1 + repeats {
					attempts.Go(func() {
						if err := handle(t.Context(), &client.Delivery{IdempotencyKey: "e1:billing"}); errors.Is(err, client.ErrDuplicate) {
							duplicates.Add(1)
						} else if err != nil && !errors.Is(err, firstResult) {
							t.Error(err)
						}
					})
				}
				db.awaitCount(waitingForALock, repeats)
				close(allWaiting)
				attempts.Wait()

				wantCalls := int32(1)
				if firstResult != nil {
					wantCalls++
				}
				equal(t, "effects", db.count("effects"), 1)
				equal(t, "calls", calls.Load(), wantCalls)
				equal(t, "duplicates", duplicates.Load(), 1+repeats-wantCalls)
			})
		}
	}
}

func TestAnAttemptThatDoesNotCommitLeavesNoKey(t *testing.T) {
	db, keys := newKeys(t, receiver.Options{})
	exec := func(query string) func(*sql.Tx) {
		return func(tx *sql.Tx) { _, _ = tx.Exec(query) }
	}
	for name, spoil := range map[string]func(*sql.Tx){
		"a panic":           func(*sql.Tx) { panic("spoilt") },
		"an ignored error":  exec("SELECT 1/0"),
		"a refused commit":  exec("INSERT INTO effects (once) VALUES (1), (1)"),
		"a lost connection": exec("SELECT pg_terminate_backend(pg_backend_pid())"),
		"its own rollback":  func(tx *sql.Tx) { check(tx.Rollback()) },
	} {
		db.run("TRUNCATE effects")
		d := &client.Delivery{IdempotencyKey: name}
		func() {
			defer func() { _ = recover() }()
			err := keys.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
				defer spoil(tx)
				return takeEffect(ctx, tx, d)
			})(t.Context(), d)
			equal(t, name+": the class", client.ClassOf(err), client.Unavailable)
		}()
		equal(t, name+": connections left in use", db.Stats().InUse, 0)
		equal(t, name+": the retry", keys.Once(takeEffect)(t.Context(), d), nil)
		equal(t, name+": effects", db.count("effects"), 1)
	}
}

func TestPruneForgetsOnlyOldKeys(t *testing.T) {
	db, keys := newKeys(t, receiver.Options{Table: "public.order"})
	db.run(`INSERT INTO "order" SELECT 'old' || n, 0, now() - interval '25 hours' FROM generate_series(1, 12000) n`)
	db.run(`INSERT INTO "order" VALUES ('recent', 0, now() - interval '23 hours')`)

	if _, err := keys.Prune(t.Context(), 0); err == nil {
		t.Error("an age of zero, which would forget every key, was accepted")
	}
	equal(t, "pruned", must(keys.Prune(t.Context(), 24*time.Hour)), 12000)
	handle := keys.Once(takeEffect)
	equal(t, "a recent key", handle(t.Context(), &client.Delivery{IdempotencyKey: "recent"}), client.ErrDuplicate)
	equal(t, "a pruned key", handle(t.Context(), &client.Delivery{IdempotencyKey: "old1"}), nil)
}

func TestCreateTableSuitsEveryStart(t *testing.T) {
	db := newDatabase(t)
	keys := must(receiver.New(db.DB, receiver.Options{}))
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() { equal(t, "one of several at once", keys.CreateTable(t.Context()), nil) })
	}
	starts.Wait()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	equal(t, "while a handler runs", keys.Once(func(ctx context.Context, _ *sql.Tx, _ *client.Delivery) error {
		return keys.CreateTable(ctx)
	})(ctx, &client.Delivery{IdempotencyKey: "e1:billing"}), nil)
}
