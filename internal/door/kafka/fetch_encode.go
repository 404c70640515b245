package kafka

import "github.com/twmb/franz-go/pkg/kbin"

// respond stands in for kmsg's encoder, which takes a partition's records only as one slice and
// would so have every fetched byte copied twice.
func (f *fetching) respond(out *answers) {
	version := f.req.Version
	length, name, tags := kbin.AppendArrayLen, kbin.AppendString, []byte(nil)
	if f.req.IsFlexible() {
		length, name, tags = kbin.AppendCompactArrayLen, kbin.AppendCompactString, []byte{0}
	}

	out.beginResponse(f.header, f.req.ResponseKind())
	b := kbin.AppendInt32(out.own, 0) // throttle time
	if version >= 7 {
		b = kbin.AppendInt32(kbin.AppendInt16(b, 0), 0) // error and session id
	}
	b = length(b, len(f.req.Topics))
	rest := f.partitions
	for _, t := range f.req.Topics {
		if version >= 13 {
			b = kbin.AppendUuid(b, t.TopicID)
		} else {
			b = name(b, t.Topic)
		}
		b = length(b, len(t.Partitions))
		for i, p := range rest[:len(t.Partitions)] {
			b = kbin.AppendInt16(kbin.AppendInt32(b, t.Partitions[i].Partition), p.code)
			b = kbin.AppendInt64(kbin.AppendInt64(b, p.bounds.End), p.bounds.Stable) // high watermark and last stable offset
			if version >= 5 {
				b = kbin.AppendInt64(b, p.bounds.Start)
			}
			b = length(b, len(p.aborts))
			for _, a := range p.aborts {
				b = append(kbin.AppendInt64(kbin.AppendInt64(b, a.ProducerID), a.First), tags...)
			}
			if version >= 11 {
				b = kbin.AppendInt32(b, -1) // preferred read replica
			}
			out.own = length(b, p.size) // never null, which would break librdkafka
			for _, records := range p.records {
				out.add(records)
			}
			b = append(out.own, tags...)
		}
		b, rest = append(b, tags...), rest[len(t.Partitions):]
	}
	out.own = append(b, tags...)
	out.end()
}
