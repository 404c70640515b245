package faults_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/server"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
	"waybill/internal/store/tier"
	"waybill/interop/workload"
)

const (
	objectsArchived = "objects of the log put in the archive"
	objectsRead     = "reads of archived objects"
	objectsDeleted  = "archived objects deleted"
	pointsVerified  = "restore points restored and verified after a fault"
	disksReplaced   = "disks lost and restored from the archive"
)

// archived is a round's view of its archive.
type archived struct {
	// trouble holds the faulty.Fault that requests get now.
	trouble atomic.Value
	// hasHadPoint is true once a restore was possible, as it must be ever after.
	hasHadPoint bool
}

var logObject = regexp.MustCompile(`/log/.*/[0-9a-f]+-[0-9a-f]+-[0-9a-f]+$`)

func (r *round) startArchive() {
	r.archive = &archived{}
	r.archive.trouble.Store(faulty.None)
	r.machine.archive = archivetest.Start(r.t)
	r.machine.archive.Choose(func(request *http.Request) faulty.Fault {
		trouble := r.archive.trouble.Load().(faulty.Fault)
		name := map[string]string{http.MethodPut: objectsArchived, http.MethodGet: objectsRead, http.MethodDelete: objectsDeleted}[request.Method]
		if name != "" && trouble == faulty.None && logObject.MatchString(request.URL.Path) {
			r.counts.Reached(1, name)
		}
		return trouble
	})
}

// archiveEverything has each topic's events leave the disk as soon as they may.
func archiveEverything(m *machine, l *workload.Load) {
	topics, err := l.Admin.Topics(l.Context())
	must(m.t, err)
	for _, topic := range topics {
		if !strings.HasPrefix(topic.Name, "waybill.") {
			_, err := l.Admin.PatchTopic(l.Context(), topic.Name, object{"local_retention": "1ms"})
			must(m.t, err)
		}
	}
}

// checkRestorePoint restores what the archive holds while the server is down, and verifies every row of that, with the archived log.
func (m *machine) checkRestorePoint() error {
	ctx, bucket := m.t.Context(), m.archive.Direct
	point, err := continuous.Find(ctx, bucket, "", time.Time{})
	if err != nil {
		return err
	}
	db, err := pebble.Open("restored", pebble.Options{FS: vfs.NewMem()})
	must(m.t, err)
	defer db.Close()
	if _, err := point.Restore(ctx, db, "", func(int64) {}); err != nil {
		return err
	}
	snapshot, err := tier.New(bucket, tier.DefaultMemoryBytes).Snapshots(db).Snapshot(ctx, broker.DefaultNamespace)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	_, err = broker.Check(ctx, snapshot)
	return err
}

func (r *round) verifyRestorePoint() {
	switch err := r.machine.checkRestorePoint(); {
	case err == nil:
		r.archive.hasHadPoint = true
		r.Counts.Reached(1, pointsVerified)
	case r.archive.hasHadPoint || !errors.Is(err, continuous.ErrNoPoint):
		r.t.Fatalf("the restore point is not sound: %v", err)
	}
}

func TestARestorePointThatLacksItsArchivedLogIsFound(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.archive = archivetest.Start(t)
	m.start()
	l := workload.New(t, workload.Config{Seed: 1, Doors: m.addresses})
	archiveEverything(m, l)
	l.StartProducers()
	l.AwaitConfirms(5)
	l.StopProducing()
	m.tell(order{ClockOffset: new(time.Minute)})
	m.tell(order{Tidy: true})
	await(m, "the log is archived", func() bool { return strings.Contains(m.Log(), tidiedLine) })
	awaitBackup(m, l)
	m.Kill()
	must(t, m.checkRestorePoint())
	for name := range m.archive.Objects() {
		if logObject.MatchString(name) {
			must(t, m.archive.Direct.Delete(t.Context(), name))
		}
	}
	if err := m.checkRestorePoint(); !strings.Contains(fmt.Sprint(err), tier.ErrUnreadable.Error()) {
		t.Fatalf("without its objects, the restore point gives %v", err)
	}
}

// awaitBackup returns once the server says that a restore would have all that it had committed at the call.
func awaitBackup(m *machine, l *workload.Load) {
	called := time.Now()
	workload.Eventually(m.t, func() error {
		waited := time.Since(called)
		status, err := l.Admin.Status(l.Context())
		if err == nil && status.Backup.LagSeconds >= waited.Seconds() {
			err = fmt.Errorf("the backup is behind: %+v", *status.Backup)
		}
		return err
	})
}

var stopped = regexp.MustCompile(`victim: ended: <nil>`)

// replaceDisk puts the latest restore point in the place of the data directory of a server that has ended.
func (m *machine) replaceDisk() {
	must(m.t, os.Rename(m.data(), m.data()+".lost"))
	point, err := continuous.Find(m.t.Context(), m.archive.Direct, "", time.Time{})
	must(m.t, err)
	db, err := server.OpenToRestore(m.t.Context(), &server.Settings{Data: m.data()}, "")
	must(m.t, err)
	must(m.t, point.Bequeath(m.data()))
	_, err = point.Restore(m.t.Context(), db, "", func(int64) {})
	must(m.t, errors.Join(err, db.Close()))
}

// loseDisk has the audit run on a restored copy. The server is stopped cleanly, since a request
// whose client gave up may still land, and a restore may lose the last second after a crash.
func (r *round) loseDisk() {
	r.Drain()
	awaitBackup(r.machine, r.Load)
	r.machine.tell(order{Stop: true})
	r.machine.awaitEnd(stopped)
	r.countLife()
	r.machine.replaceDisk()
	r.machine.start()
	r.Counts.Reached(1, disksReplaced)
}
