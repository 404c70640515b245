package sqs_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/peers"
)

func TestScenariosOnWaybill(t *testing.T) {
	s := start(t)
	for _, scenario := range sqstest.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) { scenario.Run(session(t, s.endpoint)) })
	}
}

// TestScenariosOnMoto checks the scenarios against a second reading of AWS's documentation. Each
// noted departure must still be one, so the notes cannot go stale.
func TestScenariosOnMoto(t *testing.T) {
	t.Parallel()
	moto, err := peers.StartMoto(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(moto.Kill)
	noted := 0
	for _, scenario := range sqstest.Scenarios() {
		departure, departs := motoDepartures[scenario.Name]
		if departs {
			noted++
		}
		t.Run(scenario.Name, func(t *testing.T) {
			switch failure := firstFailure(t.Context(), scenario, moto.URL()); {
			case failure != "" && !departs:
				t.Error(failure)
			case failure == "" && departs:
				t.Errorf("it passes, but the note says that moto %s", departure)
			}
		})
	}
	if noted != len(motoDepartures) {
		t.Errorf("%d notes name no scenario", len(motoDepartures)-noted)
	}
}

// trial is a test whose failure is only recorded.
type trial struct {
	ctx     context.Context
	failure string
}

func (t *trial) Context() context.Context { return t.ctx }
func (t *trial) Helper()                  {}

func (t *trial) Fatalf(format string, args ...any) {
	t.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func firstFailure(ctx context.Context, scenario sqstest.Scenario, endpoint string) string {
	t, done := &trial{ctx: ctx}, make(chan struct{})
	go func() {
		defer close(done)
		scenario.Run(session(t, endpoint))
	}()
	<-done
	return t.failure
}
