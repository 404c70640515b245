package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"waybill/internal/store/postgres"
)

// beforeCallsTimeOut is half of what the store allows a call.
const beforeCallsTimeOut = 15 * time.Second

func TestStoreGetsOverConnectionsThatWentSilent(t *testing.T) {
	t.Parallel()
	link, admin := newLink(t, shared.Addr), connect(t, shared.URL("postgres"))
	db := openDB(t, strings.Replace(newStoreURL(t), shared.Addr, link.addr, 1)+"&pool_max_conns=1&application_name=silenced")
	s := takeStore(t, db)
	eventually(t, "the canary is connected", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'silenced' AND query = '-- ping'`) > 0 &&
			queryNumber(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'silenced'`) == 2
	})
	must(t, setRow(t, s, "before"))

	fell, outcome := link.cutAt("lost", true), make(chan error)
	go func() { outcome <- setRow(t, s, "lost") }()
	<-fell
	link.forget()
	began := time.Now()
	if err := <-outcome; err == nil {
		t.Fatal("the commit was confirmed")
	}
	// This needs the pool's one place, which the dead connection had.
	wantKeys(t, takeStore(t, db), "before lost")
	if took := time.Since(began); took > beforeCallsTimeOut {
		t.Fatalf("it took %v", took)
	}
}

func TestStoreWaitsForAServerThatIsOnlySlow(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	s, admin := takeStore(t, openDB(t, url)), connect(t, url)
	_, err := admin.Exec(t.Context(), `BEGIN; LOCK waybill_rows`)
	must(t, err)
	outcome := make(chan error)
	go func() { outcome <- setRow(t, s, "k") }()
	_, err = admin.Exec(t.Context(), `SELECT pg_sleep(2); COMMIT`)
	must(t, err)
	must(t, <-outcome)
}

func TestStoreReplacesALostCanaryOnce(t *testing.T) {
	t.Parallel()
	const canary = `FROM pg_stat_activity WHERE application_name = 'ended' AND query = '-- ping'`
	admin := connect(t, shared.URL("postgres"))
	openDB(t, newStoreURL(t)+"&application_name=ended")
	eventually(t, "the canary is connected", func() bool { return queryNumber(t, admin, `SELECT count(*) `+canary) > 0 })
	queryNumber(t, admin, `SELECT count(pg_terminate_backend(pid, 10000)) `+canary)
	eventually(t, "a new canary has lasted for several pings", func() bool {
		return queryNumber(t, admin, `SELECT count(*) `+canary+` AND query_start - backend_start > interval '1.5 s'`) > 0
	})
}

func TestStoreConnectsFirstToTheHostThatTookItsLastConnection(t *testing.T) {
	t.Parallel()
	silent := newLink(t, shared.Addr)
	silent.cut()
	// The time must be enough for the host that answers, however busy it is.
	db := openDB(t, strings.Replace(newStoreURL(t), shared.Addr, silent.addr+","+shared.Addr, 1)+"&connect_timeout=4")
	tries := silent.connections()
	// Each snapshot takes a connection for itself.
	for i := range 3 {
		snapshot, err := db.Snapshot(t.Context(), fmt.Sprint("namespace", i))
		must(t, err)
		must(t, snapshot.Close())
	}
	if more := silent.connections() - tries; tries == 0 || more > 0 {
		t.Fatalf("the silent host was tried %d times at first, and %d times more", tries, more)
	}
}

func TestAJoinWhoseAnswerWasLostLeavesNoSecondNode(t *testing.T) {
	t.Parallel()
	membership, err := openDB(t, newStoreURL(t)).OpenMembership()
	must(t, err)
	defer membership.Close()
	join := func(ctx context.Context, name string) int32 {
		id, err := membership.Join(ctx, postgres.Member{Name: name, PeerAddress: name + ":1", Doors: map[string]string{}}, time.Minute)
		must(t, err)
		return id
	}
	other, _, again := join(t.Context(), "other"), join(t.Context(), "node"), join(t.Context(), "node")
	members, _, err := membership.Read(t.Context())
	must(t, err)
	if len(members) != 2 || members[0].ID != other || members[1].ID != again {
		t.Fatalf("the members are %+v", members)
	}
}
