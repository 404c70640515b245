package delivery

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// shownCorrections is how many of a record's corrections are described.
const shownCorrections = 20

// Author is who corrects a body, and by which way in.
type Author struct{ User, Via string }

// Correction says that a record was redriven with another body than its event's.
//
// Each correction has a row, and the record has one more for its latest body. The log is not touched.
// So only those rows hold a corrected body or its digest, and forgetCorrections removes them all.
type Correction struct {
	Author
	At time.Time
	// AfterAttempt is the last attempt that had the body before, which was of ReplacedBytes.
	AfterAttempt         uint32
	Bytes, ReplacedBytes int64
	SHA256               []byte
}

func (c *Correction) encode() []byte {
	row := pack.String(pack.String(pack.Int(nil, c.At.UnixMilli()), c.User), c.Via)
	row = pack.Int(pack.Int(pack.Uint(row, c.AfterAttempt), c.Bytes), c.ReplacedBytes)
	return pack.AppendChecksum(pack.Bytes(row, c.SHA256), 0)
}

func decodeCorrection(row []byte) (Correction, error) {
	r := pack.NewCheckedReader(row)
	c := Correction{
		At: commit.TimeOf(r.Int()), Author: Author{r.Text(), r.Text()},
		AfterAttempt: uint32(r.Uint()), Bytes: r.Int(), ReplacedBytes: r.Int(), SHA256: r.Bytes(),
	}
	return c, r.Err()
}

func decodeCorrectedBody(row []byte) ([]byte, error) {
	r := pack.NewCheckedReader(row)
	body := r.Bytes()
	return body, r.Err()
}

// Correct is Redrive of the one event that the filter names. From then on this subscription gets body
// in place of the event's own, at every attempt, redrive and replay, for as long as the record lasts.
func (rs Records) Correct(ctx context.Context, name string, f Filter, body []byte, by Author, dryRun bool) (int64, error) {
	if f.Event == nil {
		return 0, errs.Invalid("a corrected body is for one dead letter, so give its event_id")
	}
	if len(body) > event.MaxBodyBytes {
		return 0, event.TooLarge("body bytes", len(body), event.MaxBodyBytes)
	}
	if body == nil {
		body = []byte{} // Nil would be a tombstone.
	}
	digest, row := sha256.Sum256(body), pack.AppendChecksum(pack.Bytes(make([]byte, 0, len(body)+16), body), 0)
	f, possible := f.narrowed(ledger.DeadLettered)
	return rs.changeAll(ctx, name, f, possible, dryRun, func(d *Dispatcher, s *subscription, r *ledger.Record) {
		now, seq := d.commits.Now, r.Event.Seq
		c := Correction{by, commit.TimeOf(now), r.Attempt, int64(len(body)), int64(r.BodyBytes), digest[:]}
		// A record that expires dies again with no new attempt, so the attempt alone would not tell two apart.
		d.commits.Set(s.key(rows.Correction, seq).Add32(r.Attempt).Add64(uint64(now)), c.encode())
		d.commits.Set(s.key(rows.CorrectedBody, seq), row)
		s.corrections++
		s.ledger.Correct(now, r, len(body))
	})
}

// CorrectedBody returns the body that a subscription gets in place of an event's own, or ErrNotFound.
func (rs Records) CorrectedBody(ctx context.Context, name string, id event.ID) ([]byte, error) {
	d := rs.Current()
	s, err := d.find(name)
	if err != nil {
		return nil, err
	}
	// The row goes by the sequence number alone, and the record has the whole id.
	pages, err := d.pageAt(ctx, s, id.Seq)
	for _, page := range pages {
		if r := page.Find(id.Seq); r != nil && r.Event == id && r.Corrected() {
			if body, err := d.correctedBody(ctx, s, id); body != nil || err != nil {
				return body, cmp.Or(err, d.commits.Barrier(ctx))
			}
		}
	}
	return nil, cmp.Or(err, errs.NotFound("corrected body of event", id.String()))
}

// correctedBody returns nil if there is none.
func (d *Dispatcher) correctedBody(ctx context.Context, s *subscription, id event.ID) ([]byte, error) {
	found, err := d.commits.Store.Get(ctx, s.key(rows.CorrectedBody, id.Seq))
	if err != nil || found[0] == nil {
		return nil, err
	}
	body, err := decodeCorrectedBody(found[0])
	if err != nil {
		return nil, errs.Damaged("the corrected body of event %s fails its checksum", id)
	}
	return body, nil
}

// withCorrectedBody returns a copy, since all subscriptions share the event. It is nil if the record has gone meanwhile.
func (d *Dispatcher) withCorrectedBody(ctx context.Context, s *subscription, ev *event.Event) (*event.Event, error) {
	body, err := d.correctedBody(ctx, s, ev.ID)
	if body == nil {
		return nil, cmp.Or(err, d.commits.Locked(func() error {
			if r := s.ledger.Window.Find(ev.ID.Seq); r != nil && !r.Settled() {
				return missingCorrectedBody(ev.ID)
			}
			return nil
		}))
	}
	corrected := *ev
	corrected.Body = body
	return &corrected, nil
}

func missingCorrectedBody(id event.ID) error {
	return errs.Damaged("the corrected body of event %s is missing", id)
}

// corrections returns a record's latest ones, oldest first.
func (d *Dispatcher) corrections(ctx context.Context, r foundRecord) ([]Correction, error) {
	start := r.subscription.key(rows.Correction, r.Event.Seq)
	found, err := d.commits.Store.Scan(ctx, store.Range{From: start, To: start.End(), MaxRows: shownCorrections, Reverse: true})
	corrections := make([]Correction, len(found))
	for i, row := range found {
		if corrections[i], err = decodeCorrection(row.Value); err != nil {
			return nil, errs.Damaged("a correction of event %s fails its checksum", r.Event)
		}
	}
	slices.Reverse(corrections)
	return corrections, err
}

// forgetCorrections deletes those of the records in [from, to), which must be settled.
func (d *Dispatcher) forgetCorrections(s *subscription, from, to uint64) {
	if s.corrections > 0 {
		d.commits.DeleteRange(s.key(rows.Correction, from), s.key(rows.Correction, to))
		d.commits.DeleteRange(s.key(rows.CorrectedBody, from), s.key(rows.CorrectedBody, to))
	}
}

type (
	correctedRecords map[recordID]*ledger.Record
	recordID         struct {
		subscription uint32
		seq          uint64
	}
)

// checkCorrections verifies that the rows decode and belong to corrected records, and that the unsettled ones have their bodies.
func (d *Dispatcher) checkCorrections(ctx context.Context, corrected correctedRecords) error {
	const recordKeyBytes = 13
	recordOf := func(k rows.Key) (*ledger.Record, error) {
		if r := corrected[recordID{k.Owner(), k[:recordKeyBytes].Last64()}]; r != nil {
			return r, nil
		}
		return nil, rows.ErrOrphan
	}
	hasBody := map[*ledger.Record]bool{}
	err := cmp.Or(d.commits.Store.Decode(ctx, rows.Correction, func(k rows.Key, value []byte) error {
		_, orphaned := recordOf(k)
		_, err := decodeCorrection(value)
		return cmp.Or(orphaned, err)
	}), d.commits.Store.Decode(ctx, rows.CorrectedBody, func(k rows.Key, value []byte) error {
		r, orphaned := recordOf(k)
		_, err := decodeCorrectedBody(value)
		hasBody[r] = true
		return cmp.Or(orphaned, err)
	}))
	for _, r := range corrected {
		if err == nil && !r.Settled() && !hasBody[r] {
			err = missingCorrectedBody(r.Event)
		}
	}
	return err
}
