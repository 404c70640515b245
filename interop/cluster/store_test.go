package cluster_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/broker/brokertest"
	"waybill/internal/store"
	"waybill/internal/store/postgres"
	"waybill/internal/store/storetest"
)

func openDB(t *testing.T, url string) *postgres.DB {
	t.Helper()
	db, err := postgres.Open(t.Context(), url, postgres.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func takeStore(t *testing.T, db *postgres.DB) store.Store {
	t.Helper()
	s, err := db.Opener("n")(t.Context())
	must(t, err)
	return s
}

func setRow(t *testing.T, s store.Store, key string) error {
	return s.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: []byte(key)}}})
}

func wantKeys(t *testing.T, s store.Store, want string) {
	t.Helper()
	rows, err := s.Scan(t.Context(), store.Range{MaxRows: 100})
	must(t, err)
	var keys []string
	for _, row := range rows {
		keys = append(keys, string(row.Key))
	}
	if got := strings.Join(keys, " "); got != want {
		t.Fatalf("keys = %q, want %q", got, want)
	}
}

func TestStoreConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) func() (store.Database, error) {
		url := newStoreURL(t)
		return func() (store.Database, error) { return postgres.Open(t.Context(), url, postgres.Options{}) }
	})
}

func TestEngineModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			brokertest.RunModel(t, brokertest.Reopening(openDB(t, newStoreURL(t)).Opener("default")), seed, 200)
		})
	}
}

func TestStoresOpenedTogetherShareOneSchema(t *testing.T) {
	url := newStoreURL(t)
	ids := make([]string, 8)
	var group errgroup.Group
	for i := range ids {
		group.Go(func() error {
			db, err := postgres.Open(t.Context(), url, postgres.Options{})
			if err != nil {
				return err
			}
			defer db.Close()
			ids[i] = db.ID()
			_, err = db.Opener("n")(t.Context())
			return err
		})
	}
	must(t, group.Wait())
	for _, id := range ids {
		if id == "" || id != ids[0] {
			t.Fatalf("ids = %q", ids)
		}
	}
}

func TestStoreRefusals(t *testing.T) {
	url := newStoreURL(t)
	if _, err := postgres.Open(t.Context(), url, postgres.Options{MustExist: true}); !errors.Is(err, postgres.ErrNoStore) {
		t.Fatalf("empty database: %v", err)
	}
	openDB(t, url)
	for _, newer := range []string{"schema_version = 99", "schema_version = 1, format_version = 99"} {
		_, err := connect(t, url).Exec(t.Context(), "UPDATE waybill_meta SET "+newer)
		must(t, err)
		if _, err := postgres.Open(t.Context(), url, postgres.Options{}); !errors.Is(err, store.ErrNewerFormat) {
			t.Fatalf("%s: %v", newer, err)
		}
	}
	for _, bad := range []string{"postgres://u:hunter2@" + shared.Addr + "/none", "postgres://u:hunter2%@127.0.0.1:x/", "mysql://u:hunter2@127.0.0.1/"} {
		if _, err := postgres.Open(t.Context(), bad, postgres.Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("%s: %v", bad, err)
		}
	}
}

func TestStoreIsFencedByANewerEpoch(t *testing.T) {
	url := newStoreURL(t)
	old := takeStore(t, openDB(t, url))
	must(t, setRow(t, old, "before"))
	successor := takeStore(t, openDB(t, url))
	_, readErr := old.Get(t.Context(), []byte("before"))
	if err := setRow(t, old, "after"); !errors.Is(err, store.ErrFenced) || !errors.Is(readErr, store.ErrFenced) {
		t.Fatalf("commit: %v; read: %v", err, readErr)
	}
	wantKeys(t, successor, "before")
}

func TestOnlyItsOwnerDropsANamespaceFromADatabaseOfItsOwn(t *testing.T) {
	group, err := postgres.OpenGroup(t.Context(), newStoreURL(t), map[string]string{"n": newStoreURL(t)}, postgres.Options{})
	must(t, err)
	defer group.Close()
	membership, err := group.Main.OpenMembership()
	must(t, err)
	defer membership.Close()
	owner, err := membership.Join(t.Context(), postgres.Member{Name: "owner", PeerAddress: "owner:1", Doors: map[string]string{}}, time.Minute)
	must(t, errors.Join(err, membership.Register(t.Context(), "n"), membership.Assign(t.Context(), "n", 0, owner)))
	db, err := group.For(t.Context(), "n")
	must(t, err)
	s := takeStore(t, db)
	must(t, setRow(t, s, "kept"))

	if err := group.Drop(t.Context(), "n", owner+1); !errors.Is(err, store.ErrFenced) {
		t.Fatalf("a deposed node got %v", err)
	}
	wantKeys(t, s, "kept")
	must(t, group.Drop(t.Context(), "n", owner))
	wantKeys(t, takeStore(t, db), "")
}

func TestANodeKnowsOfASnapshotThatAnotherHasOpen(t *testing.T) {
	url := newStoreURL(t)
	group, err := postgres.OpenGroup(t.Context(), url, nil, postgres.Options{})
	must(t, err)
	defer group.Close()
	snapshot, err := openDB(t, url).Snapshot(t.Context(), "n")
	if must(t, err); !group.HasSnapshots() {
		t.Error("it knows of none")
	}
	must(t, snapshot.Close())
	eventually(t, "it knows that the snapshot is closed", func() bool { return !group.HasSnapshots() })
}

func TestStoreNoticesThatTheDatabaseLostACommit(t *testing.T) {
	url := newStoreURL(t)
	s := takeStore(t, openDB(t, url))
	must(t, setRow(t, s, "lost"))
	// What failing over to a replica that is one commit behind would leave.
	_, err := connect(t, url).Exec(t.Context(), "DELETE FROM waybill_rows; UPDATE waybill_namespaces SET stamp = stamp - 1")
	must(t, err)
	_, readErr := s.Get(t.Context(), []byte("lost"))
	if err := setRow(t, s, "built on it"); !errors.Is(err, store.ErrFenced) || !errors.Is(readErr, store.ErrFenced) {
		t.Fatalf("commit: %v; read: %v", err, readErr)
	}
}

func TestStoreReportsATransactionThatFailsAtItsVeryEnd(t *testing.T) {
	url := newStoreURL(t)
	s := takeStore(t, openDB(t, url))
	_, err := connect(t, url).Exec(t.Context(), `ALTER TABLE waybill_rows ADD UNIQUE (value) DEFERRABLE INITIALLY DEFERRED`)
	must(t, err)
	must(t, setRow(t, s, "first"))
	if err := setRow(t, s, "second"); err == nil {
		t.Fatal("the commit was confirmed")
	}
	wantKeys(t, s, "first")
}

func TestStoreDropsItsIdleConnectionsAfterACommitWithNoAnswer(t *testing.T) {
	t.Parallel()
	link, admin := newLink(t, shared.Addr), connect(t, shared.URL("postgres"))
	db := openDB(t, strings.Replace(newStoreURL(t), shared.Addr, link.addr, 1)+"&pool_min_conns=16&pool_max_conns=16&application_name=forgotten")
	t.Cleanup(link.restore) // Close waits for the silent connection.
	s := takeStore(t, db)
	eventually(t, "the pool is full", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'forgotten' AND state = 'idle' AND query NOT IN ('', '-- ping')`) == 16
	})
	link.forget()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := s.Commit(ctx, &store.Batch{}); err == nil {
		t.Fatal("the commit was confirmed")
	}
	// Trying the other fifteen in turn would take longer than a call may.
	must(t, setRow(t, takeStore(t, db), "k"))
}

func TestStoreTakeoverOfAnOwnerCutOffInsideACommit(t *testing.T) {
	for want, delivered := range map[string]bool{"a marker warm": true, "warm": false} {
		t.Run(fmt.Sprint("delivered=", delivered), func(t *testing.T) {
			url := newStoreURL(t)
			link := newLink(t, shared.Addr)
			old := takeStore(t, openDB(t, strings.Replace(url, shared.Addr, link.addr, 1)))
			must(t, setRow(t, old, "warm"))

			fell := link.cutAt("marker", delivered)
			var batch store.Batch
			batch.Set([]byte("a"), bytes.Repeat([]byte{1}, 1<<20))
			batch.Set([]byte("marker"), nil)
			outcome := make(chan error)
			go func() { outcome <- old.Commit(t.Context(), &batch) }()
			<-fell

			successor := takeStore(t, openDB(t, url))
			wantKeys(t, successor, want)
			link.restore()
			if err := <-outcome; err == nil || errors.Is(err, store.ErrFenced) {
				t.Fatalf("the outcome should be unknown, not %v", err)
			}
		})
	}
}

func TestStoreDoesNotConfirmAnUnreplicatedCommit(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	standby := standbyOf(t, primary)
	s := takeStore(t, openDB(t, primary.URL("postgres")+"&synchronous_commit=off&client_min_messages=error"))
	standby.Crash()
	outcome := make(chan error)
	go func() { outcome <- setRow(t, s, "k") }()
	admin := connect(t, primary.URL("postgres"))
	eventually(t, "the commit waits for the standby", func() bool {
		return queryNumber(t, admin, `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = 'waybill'`) > 0
	})
	if err := <-outcome; err == nil {
		t.Fatal("the commit was confirmed")
	}
}

func TestStoreGivesBackDeletedSpace(t *testing.T) {
	t.Parallel()
	// A database of its own, where other tests' snapshots do not hold vacuum back.
	url, err := shared.NewDatabase(t.Context())
	must(t, err)
	s, admin := takeStore(t, openDB(t, url)), connect(t, url)
	size := func() int64 { return queryNumber(t, admin, `SELECT pg_total_relation_size('waybill_rows')`) }
	chunk := make([]byte, 256<<10)
	_, _ = rand.Read(chunk)
	var fill, drain store.Batch
	for i := range 100 {
		fill.Set(fmt.Append(nil, "chunk", i), chunk)
	}
	drain.DeleteRange([]byte("a"), []byte("z"))
	must(t, s.Commit(t.Context(), &fill))
	full := size()
	must(t, s.Commit(t.Context(), &drain))
	eventually(t, "vacuum has given the space back", func() bool {
		must(t, setRow(t, s, "tick")) // an idle session is slow to report its deletes
		return size() < full/10
	})
}
