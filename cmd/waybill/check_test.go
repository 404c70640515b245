package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/store"
)

func TestCheckNamesTheDamagedNamespaceAndGoesOn(t *testing.T) {
	db := brokertest.OpenDB(t, vfs.NewMem())
	for _, name := range []string{"damaged", "sound"} {
		ns, err := broker.Open(t.Context(), name, db.Opener(name), broker.Options{})
		if err != nil {
			t.Fatal(err)
		}
		_, err = ns.Topics.Put(t.Context(), "t", func(*catalog.Topic, bool) error { return nil })
		if err := errors.Join(err, ns.Close()); err != nil {
			t.Fatal(err)
		}
	}
	s, err := db.Opener("damaged")(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var scribble store.Batch
	err = store.Walk(t.Context(), s, func(rows []store.Row) error {
		scribble.Set(rows[len(rows)-1].Key, []byte("scribble"))
		return nil
	})
	if err := errors.Join(err, s.Commit(t.Context(), &scribble)); err != nil {
		t.Fatal(err)
	}

	verdicts, err := checkNamespaces(t.Context(), db, "")
	if err != nil || len(verdicts) != 2 || verdicts[0].Fault == "" || verdicts[1].Fault != "" {
		t.Fatalf("got %+v, %v", verdicts, err)
	}
	var printed strings.Builder
	if err := showVerdicts(&output{w: &printed, asJSON: true}, verdicts); !errors.Is(err, exitFailure) || !strings.Contains(printed.String(), `"ok":false`) {
		t.Fatalf("printed %s, and gave %v", &printed, err)
	}
}
