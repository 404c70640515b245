package faults_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

const smallDiskSettings = "disk_reserve: 24MiB\nwrite_buffer: 1MiB\n"

// startOnSmallDisk runs the real program, with the usual load, on a file system of 64 MiB. Mounting it needs root.
func startOnSmallDisk(t *testing.T) (*workload.Load, *harness.Waybill, string) {
	mount := t.TempDir()
	if err := syscall.Mount("tmpfs", mount, "tmpfs", 0, "size=64m"); err != nil {
		t.Fatalf("mount a tmpfs, which needs root: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(mount, syscall.MNT_DETACH)) })
	w := harness.StartForTest(t, harness.Options{Settings: smallDiskSettings, Flags: []string{"--data", filepath.Join(mount, "data")}})
	l := workload.New(t, workload.Config{Seed: 1, Doors: workload.DoorsOf(w)})
	l.StartProducers()
	l.AwaitConfirms(10)
	return l, w, mount
}

func awaitDiskShort(t *testing.T, l *workload.Load) {
	t.Helper()
	workload.Eventually(t, func() error {
		if status, err := l.Admin.Status(l.Context()); err != nil || !status.DiskShort {
			return errors.Join(errors.New("the disk is not short"), err)
		}
		return nil
	})
}

func TestBacklogFillsTheDiskAndDrainingFreesIt(t *testing.T) {
	t.Parallel()
	l, w, mount := startOnSmallDisk(t)
	_, err := l.Admin.PutSubscription(l.Context(), client.Subscription{Name: "bulk"})
	must(t, err)
	bulk, stored := client.Event{Body: bytes.Repeat([]byte("bulk"), 64<<10)}, 0
	for ; err == nil && l.Rest(); stored++ {
		_, err = l.Admin.Enqueue(l.Context(), "bulk", bulk)
	}
	if stored--; client.StatusOf(err) != http.StatusServiceUnavailable || !strings.Contains(err.Error(), workload.DiskShortText) || stored < 80 {
		t.Fatalf("after %d events: %v", stored, err)
	}
	// A crash on a short disk changes nothing.
	must(t, w.Restart(t.Context()))
	l.StartConsumers()
	workload.Eventually(t, func() error { return hasDelivered(l, workload.HTTPQueue, 30) })

	for range stored {
		got, err := l.Admin.Receive(l.Context(), "bulk", client.ReceiveOptions{})
		if err != nil || len(got) != 1 || !bytes.Equal(got[0].Body, bulk.Body) {
			t.Fatalf("%d deliveries, %v", len(got), err)
		}
		_, err = l.Admin.Ack(l.Context(), "bulk", got[0].Receipt)
		must(t, err)
	}
	workload.Eventually(t, func() error {
		var disk syscall.Statfs_t
		if err := syscall.Statfs(mount, &disk); err != nil || disk.Bavail < disk.Blocks/2 {
			return errors.Join(errors.New("the space does not come back"), err)
		}
		return nil
	})
	l.AwaitConfirms(10)
	l.Verify()
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	l, w, mount := startOnSmallDisk(t)
	neighbour, err := os.Create(filepath.Join(mount, "neighbour"))
	must(t, err)
	defer neighbour.Close()

	_, err = neighbour.Write(make([]byte, 48<<20))
	must(t, err)
	awaitDiskShort(t, l)
	l.Heal()
	l.StartConsumers()
	workload.Eventually(t, l.Drained)
	before := totalConfirmed(l)
	for range 20 {
		l.Rest()
	}
	// Each producer may have had one publish under way.
	if after := totalConfirmed(l); after > before+int64(len(l.Confirmed())) {
		t.Fatalf("%d publishes were confirmed on a short disk", after-before)
	}

	// With not a byte left, the next table or log has to wait.
	workload.Eventually(t, func() error {
		_, _ = neighbour.Write(make([]byte, 64<<20))
		go func() {
			_ = l.Admin.Do(l.Context(), http.MethodPut, "/v1/subscriptions/large", object{"bindings": manyBindings()}, nil)
		}()
		if !strings.Contains(w.Log(), "no space left on device") {
			return errors.New("the server has not run out of space")
		}
		return nil
	})
	if _, err := l.Admin.Publish(l.Context(), workload.OrdersTopic, client.Event{}); !strings.Contains(fmt.Sprint(err), workload.DiskShortText) {
		t.Fatalf("a publish on a full disk: %v", err)
	}
	must(t, neighbour.Truncate(0))
	l.AwaitConfirms(10)
	l.Verify()
}

func totalConfirmed(l *workload.Load) (total int64) {
	for _, confirmed := range l.Confirmed() {
		total += confirmed
	}
	return total
}

// manyBindings makes a large write that is no publish. They match nothing.
func manyBindings() (bindings []object) {
	for range 500 {
		bindings = append(bindings, object{"topic": workload.OrdersTopic, "pattern": fmt.Sprint(strings.Repeat("x", 200), rand.Int())})
	}
	return bindings
}
