package broker

import (
	"cmp"
	"context"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/groups"
	"waybill/internal/store"
)

// CheckReport counts what Check read.
type CheckReport struct {
	Topics        int   `json:"topics"`
	Subscriptions int   `json:"subscriptions"`
	Events        int64 `json:"events"`
	Records       int64 `json:"records"`
	Pending       int64 `json:"pending"`
	DeadLetters   int64 `json:"dead_letters"`
	KeyIndexBytes int64 `json:"key_index_bytes"`
}

// Check reads every row of a namespace that nothing is writing to, and verifies that each decodes
// and that they agree: counters with records, markers with pages, pins with unsettled records,
// and the log with its offsets. The first fault is returned as an ErrDamaged. It writes nothing.
// above are the checks of the layers that keep documents.
func Check(ctx context.Context, s store.Store, above ...func(context.Context, documents.Stored) error) (report CheckReport, _ error) {
	e, err := load(ctx, commit.NewLock(time.Now), s, Options{}.withDefaults())
	if err != nil {
		return report, err
	}
	report.Topics, report.Subscriptions = e.catalog.Count()
	events := e.log.NewCheck()
	records, err := e.delivery.Check(ctx, events)
	if err == nil {
		err = cmp.Or(events.Run(ctx), e.cleanup.Check(ctx), e.transactions.Check(ctx))
	}
	if err == nil {
		err = groups.Check(ctx, documents.Stored{Rows: e.commits.Store})
	}
	for i := 0; i < len(above) && err == nil; i++ {
		err = above[i](ctx, documents.Stored{Rows: e.commits.Store})
	}
	report.KeyIndexBytes = events.KeyIndexBytes
	report.Events, report.Records, report.Pending, report.DeadLetters = events.Events, records.Records, records.Pending, records.DeadLetters
	return report, err
}
