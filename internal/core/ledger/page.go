package ledger

import (
	"encoding/binary"

	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// PageRecords is how many records a page is filled to. A change rewrites its whole page, so this
// weighs rows for each commit against bytes for each lone ack.
const PageRecords = 128

// Page is a stored run of records, in order of sequence. A subscription's pages never overlap.
type Page struct {
	// First is the page's key: no record in it has a lower sequence number.
	First   uint64
	Records []*Record
	Parked  bool
}

// Last is the sequence number of the last record.
func (p Page) Last() uint64 { return p.Records[len(p.Records)-1].Event.Seq }

// Summary describes the page.
func (p Page) Summary() Summary {
	s := Summarize(p.Records)
	s.Parked = p.Parked
	return s
}

// Find returns the page's record with that sequence number, or nil.
func (p Page) Find(seq uint64) *Record {
	if i, found := search(p.Records, seq); found {
		return p.Records[i]
	}
	return nil
}

func search(records []*Record, seq uint64) (int, bool) {
	low, high := 0, len(records)
	// Most pages hold consecutive events, and then the first guess is right.
	if high > 0 {
		if i := seq - records[0].Event.Seq; i < uint64(high) && records[i].Event.Seq == seq {
			return int(i), true
		}
	}
	for low < high {
		if middle := (low + high) / 2; records[middle].Event.Seq < seq {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(records) && records[low].Event.Seq == seq
}

// Summary is what must be known about a page without reading it.
type Summary struct {
	// An Active page is open or Parked. A Leased one is open, and must be loaded before anything else is done.
	Active, Parked, Leased bool
	// OldestSince is the lowest Since of the pending records, and OldestDeath the lowest EndedAt
	// of the unsettled dead letters. Each is zero if there is no such record.
	OldestSince, OldestDeath int64
	// SettledAt is when the last record settled, or zero if one has not.
	SettledAt int64
}

// Open reports whether the page belongs in memory.
func (s Summary) Open() bool { return s.Active && !s.Parked }

// Summarize describes a page's records.
func Summarize(records []*Record) (s Summary) {
	lower := func(low *int64, t int64) {
		if *low == 0 || t < *low {
			*low = t
		}
	}
	uncommitted := false
	for _, r := range records {
		s.Active = s.Active || r.active()
		s.Leased = s.Leased || r.InFlight()
		switch {
		case r.State == Pending:
			lower(&s.OldestSince, r.Since)
		case r.State == Uncommitted:
			uncommitted = true
		case !r.Settled():
			lower(&s.OldestDeath, r.EndedAt)
		default:
			s.SettledAt = max(s.SettledAt, r.EndedAt)
		}
	}
	if s.OldestSince != 0 || s.OldestDeath != 0 || uncommitted {
		s.SettledAt = 0
	}
	return s
}

// PageWrite is a page to store, or to delete if Value is nil.
type PageWrite struct {
	First         uint64
	Value         []byte
	Before, After Summary
	// ReviewAt, if set, is when Review will have something to do about the page.
	ReviewAt int64
}

// A stored record starts with its state and these bits, which say which parts follow. A part
// that is left out is zero or, for the source and version, that of the record before.
const (
	stateMask uint16 = 3
	newSource uint16 = 2 << iota
	hasKey
	hasProgress
	hasDue
	hasStanding
	hasExpiry
	newVersion
	hasGroup
	// The marks take three bits from here on.
	marksShift = 10
	// isHidden says that the state counts from Uncommitted.
	isHidden uint16 = 1 << 13
)

func bitIf(set bool, bit uint16) uint16 {
	if set {
		return bit
	}
	return 0
}

func (p Page) encode(b []byte) []byte {
	start := len(b)
	b = pack.Uint(b, len(p.Records))
	previous := &Record{Event: event.ID{Seq: p.First}}
	for _, r := range p.Records {
		b = r.encode(b, previous, p.Parked)
		previous = r
	}
	if p.Parked {
		b = append(b, 1)
	}
	return pack.AppendChecksum(b, start)
}

func (r *Record) encode(b []byte, previous *Record, parked bool) []byte {
	parts := uint16(r.State)&stateMask |
		bitIf(r.Hidden(), isHidden) |
		bitIf(r.Event.Topic != previous.Event.Topic || r.Event.Nonce != previous.Event.Nonce, newSource) |
		bitIf(r.KeyHash != 0, hasKey) |
		bitIf(r.Progress != untouched, hasProgress) |
		bitIf(r.Due != 0, hasDue) |
		bitIf(r.Class != NoClass || r.Priority != 0, hasStanding) |
		bitIf(r.ExpiresAt != 0, hasExpiry) |
		bitIf(r.Version() != previous.Version(), newVersion) |
		bitIf(r.Group != 0, hasGroup) |
		bitIf(parked, uint16(r.marks)<<marksShift)
	b = pack.Uint(b, parts)
	b = pack.Uint(b, r.Event.Seq-previous.Event.Seq)
	b = pack.Uint(b, uint32(r.Event.Partition))
	b = pack.Int(b, r.Event.Offset-previous.Event.Offset)
	b = pack.Int(b, r.Since-previous.Since)
	b = pack.Uint(b, r.BodyBytes)
	if parts&newSource != 0 {
		b = pack.Uint(pack.Uint(b, r.Event.Topic), r.Event.Nonce)
	}
	if parts&hasKey != 0 {
		b = binary.LittleEndian.AppendUint64(b, r.KeyHash)
	}
	if parts&hasProgress != 0 {
		b = pack.Uint(pack.Uint(b, r.flags), r.Status)
		b = pack.Uint(pack.Uint(pack.Uint(b, r.Attempt), r.Generation), r.failures)
		for _, t := range [...]int64{r.FirstAttemptAt, r.LastAttemptAt, r.EndedAt, r.budgetStart} {
			b = encodeTime(b, t, r.Since)
		}
	}
	if parts&hasDue != 0 {
		b = pack.Int(b, r.Due-r.Since)
	}
	if parts&hasStanding != 0 {
		b = pack.Uint(pack.Uint(b, r.Class), r.Priority)
	}
	if parts&hasExpiry != 0 {
		b = pack.Int(b, r.ExpiresAt-r.Since)
	}
	if parts&newVersion != 0 {
		b = pack.String(b, r.Version())
	}
	if parts&hasGroup != 0 {
		b = pack.Uint(b, r.Group)
	}
	return b
}

// encodeTime writes t as its distance from base, and an unset time as one zero byte.
func encodeTime(b []byte, t, base int64) []byte {
	switch {
	case t == 0:
		return append(b, 0)
	case t >= base:
		return pack.Int(b, t-base+1)
	}
	return pack.Int(b, t-base)
}

func decodeTime(in *pack.Reader, base int64) int64 {
	switch distance := in.Int(); {
	case distance == 0:
		return 0
	case distance > 0:
		return base + distance - 1
	default:
		return base + distance
	}
}

// DecodePage reads the Value of a PageWrite.
func DecodePage(first uint64, stored []byte) (Page, error) {
	in := pack.NewCheckedReader(stored)
	p := Page{First: first, Records: make([]*Record, in.Count())}
	previous := &Record{Event: event.ID{Seq: first}}
	for i := range p.Records {
		p.Records[i] = new(Record)
		p.Records[i].decode(in, previous)
		previous = p.Records[i]
	}
	p.Parked = decodeParked(in)
	return p, in.Err()
}

func decodeParked(in *pack.Reader) bool { return in.More() && in.Uint() == 1 }

// VisitPage is DecodePage for a reader that keeps nothing: each record is good only during its visit.
func VisitPage(first uint64, stored []byte, visit func(*Record)) error {
	in := pack.NewCheckedReader(stored)
	r := &Record{Event: event.ID{Seq: first}}
	for range in.Count() {
		r.decode(in, r)
		visit(r)
	}
	decodeParked(in)
	return in.Err()
}

// decode may be given r itself as the previous record.
func (r *Record) decode(in *pack.Reader, previous *Record) {
	parts := uint16(in.Uint())
	*r = Record{Since: previous.Since, Event: previous.Event, State: State(parts & stateMask), version: previous.version, Progress: untouched}
	r.Event.Seq += in.Uint()
	r.Event.Partition = int32(in.Uint())
	r.Event.Offset += in.Int()
	r.Since += in.Int()
	r.BodyBytes = uint32(in.Uint())
	if parts&newSource != 0 {
		r.Event.Topic, r.Event.Nonce = uint32(in.Uint()), in.Uint()
	}
	if parts&hasKey != 0 {
		r.KeyHash = in.Fixed64()
	}
	if parts&hasProgress != 0 {
		r.flags = flags(in.Uint())
		r.Progress = &Progress{
			Status: uint16(in.Uint()), Attempt: uint32(in.Uint()), Generation: uint32(in.Uint()), failures: uint32(in.Uint()),
			FirstAttemptAt: decodeTime(in, r.Since), LastAttemptAt: decodeTime(in, r.Since),
			EndedAt: decodeTime(in, r.Since), budgetStart: decodeTime(in, r.Since),
		}
	}
	if parts&hasDue != 0 {
		r.Due = r.Since + in.Int()
	}
	if parts&hasStanding != 0 {
		r.Class, r.Priority = Class(in.Uint()), uint8(in.Uint())
	}
	if parts&hasExpiry != 0 {
		r.ExpiresAt = r.Since + in.Int()
	}
	if parts&newVersion != 0 {
		r.version = new(in.Text())
	}
	if parts&hasGroup != 0 {
		r.Group = uint16(in.Uint())
	}
	if parts&isHidden != 0 {
		r.State += Uncommitted
	}
	if r.marks = marks(parts &^ isHidden >> marksShift); r.Class >= NumClasses || r.State > Aborted {
		in.Fail()
	}
}
