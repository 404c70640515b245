package release

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	old := released(t)
	directory := func(*testing.T) string { return "" }
	database := func(t *testing.T) string {
		postgres, err := peers.StartPostgres(t.Context())
		must(t, err)
		t.Cleanup(func() { must(t, postgres.Close()) })
		return postgres.URL("postgres")
	}
	for name, way := range map[string]struct {
		from func(*testing.T) string
		// restoreTo is nil if the store itself is opened.
		restoreTo func(*testing.T) string
	}{
		"a data directory":              {directory, nil},
		"a PostgreSQL store":            {database, nil},
		"a backup, in a data directory": {database, directory},
		"a backup, in PostgreSQL":       {directory, database},
	} {
		t.Run(name, func(t *testing.T) {
			w := harness.StartForTest(t, harness.Options{Program: old.Program, Store: way.from(t)})
			s := newSite(t, w)
			s.fill()
			before := s.answers()

			backup := filepath.Join(t.TempDir(), "backup")
			s.run("backup", backup)
			if w.Options.Store == "" {
				w.Kill() // The last commits are then only in the write-ahead log.
			} else {
				must(t, w.Stop())
			}
			w.Options.Program = ""
			if way.restoreTo != nil {
				w.DataDir, w.Options.Store = filepath.Join(w.Dir, "restored"), way.restoreTo(t)
				s.run("restore", backup)
			}
			s.run("check")

			must(t, w.Restart(t.Context()))
			// Some counts are right only once the server has read the records back, a moment after it is ready.
			for deadline := time.Now().Add(wire.Patience); ; time.Sleep(20 * time.Millisecond) {
				lost := differences("answers", before, s.answers())
				if len(lost) == 0 {
					break
				}
				if time.Now().After(deadline) {
					t.Fatal(strings.Join(lost, "\n"))
				}
			}
			s.goOn()
			must(t, w.Stop())
			s.run("check")

			w.Options.Program = old.Program
			if err := w.Restart(t.Context()); err == nil || !strings.Contains(err.Error(), "newer") {
				t.Errorf("the release did not refuse the upgraded store: %v", err)
			}
		})
	}
}

// unstored are the fields that go by the clock, or that a server counts from its start.
var unstored = []string{"oldest_pending_age_seconds", "lag_seconds", "since", "upstream"}

// differences compares JSON values, of which the later may have more fields.
func differences(path string, then, now any) (found []string) {
	switch then := then.(type) {
	case object:
		fields, _ := now.(object)
		for name, value := range then {
			if !slices.Contains(unstored, name) {
				found = append(found, differences(path+"."+name, value, fields[name])...)
			}
		}
	case []any:
		items, _ := now.([]any)
		found = differences("the length of "+path, len(then), len(items))
		for i := range min(len(then), len(items)) {
			found = append(found, differences(fmt.Sprintf("%s[%d]", path, i), then[i], items[i])...)
		}
	default:
		if then != now {
			found = append(found, fmt.Sprintf("%s was %v, and is %v", path, then, now))
		}
	}
	return found
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Errorf("%s: got %+v, want %+v", what, got, wanted)
	}
}
