package txn

import "waybill/internal/event/pack"

// The bits of a stored transactor's flags.
const (
	takesOffsets = 1 << iota
	abandoned
)

// Encode returns the transactor's stored form.
func (t *Transactor) Encode() []byte {
	var flags uint8
	if t.TakesOffsets {
		flags |= takesOffsets
	}
	if t.abandoned {
		flags |= abandoned
	}
	const usualRowBytes = 64
	b := pack.Uint(pack.Uint(make([]byte, 0, usualRowBytes), t.State), flags)
	for _, v := range [...]int64{t.ID, int64(t.Epoch), t.previous.ID, int64(t.previous.Epoch), t.TimeoutMillis, t.StartedAt, t.ChangedAt} {
		b = pack.Int(b, v)
	}
	b = pack.Uint(pack.Uint(b, t.Number), len(t.Offsets))
	for i := range t.Offsets {
		o := &t.Offsets[i]
		b = pack.Bytes(pack.String(pack.String(b, o.Group), o.Topic), o.TopicUID[:])
		b = pack.Int(pack.Int(pack.Int(b, o.Partition), o.Offset), o.LeaderEpoch)
		b = pack.Int(pack.String(b, o.Metadata), o.At)
	}
	return pack.AppendChecksum(b, 0)
}

// Decode is the inverse of Encode.
func Decode(stored []byte) (Transactor, error) {
	r := pack.NewCheckedReader(stored)
	state, flags := r.Uint(), r.Uint()
	t := Transactor{
		State: State(state), TakesOffsets: flags&takesOffsets != 0, abandoned: flags&abandoned != 0,
		Producer: Producer{r.Int(), int16(r.Int())}, previous: Producer{r.Int(), int16(r.Int())},
		TimeoutMillis: r.Int(), StartedAt: r.Int(), ChangedAt: r.Int(), Number: r.Uint(),
	}
	for range r.Count() {
		o := Offset{Group: r.Text(), Topic: r.Text()}
		copy(o.TopicUID[:], r.Bytes())
		o.Partition, o.Offset, o.LeaderEpoch, o.Metadata, o.At = int32(r.Int()), r.Int(), int32(r.Int()), r.Text(), r.Int()
		t.Offsets = append(t.Offsets, o)
	}
	if state > uint64(Aborted) {
		r.Fail()
	}
	return t, r.Err()
}
