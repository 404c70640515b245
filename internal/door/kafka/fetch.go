package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/buffers"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

const (
	maxFetchBytes  = 16 << 20
	maxFetchWait   = 5 * time.Minute
	firstZstdFetch = 10

	// Upper bounds on what Kafka's layout adds, for keeping within a limit before encoding.
	batchOverheadBytes  = 61
	recordOverheadBytes = 96
	headerOverheadBytes = 8
)

// fetching is one pass over the partitions of a fetch.
type fetching struct {
	*request
	req *kmsg.FetchRequest
	// partitions has an entry for each that was asked for, in order, and size adds up their records.
	partitions []fetched
	size       int
	// current is the partition being read.
	current fetched
	// read also counts the batches that turned out not to fit.
	read int
	// heads holds the first bytes of Kafka's own batches, with their place filled in.
	heads []byte
	// share holds the memory of what has been read.
	share *buffers.Share
	// urgent says that waiting would not improve the answer: it has an error, or is as full as it may be.
	urgent bool
}

type fetched struct {
	code    int16
	bounds  log.Bounds
	records [][]byte
	size    int
	// aborts tells a reader of what is committed which of the records to drop.
	aborts []topic.Abort
}

func startFetch(r *request, req kmsg.Request) reply {
	return r.alone(func(out *answers) error {
		defer r.endRead()
		r.fetch(req.(*kmsg.FetchRequest), out)
		return nil
	})
}

func (r *request) fetch(req *kmsg.FetchRequest, out *answers) {
	// Every answer has session id zero, which tells the client to keep sending whole requests.
	if req.SessionEpoch > 0 {
		out.respond(r.header, &kmsg.FetchResponse{Version: req.Version, ErrorCode: kerr.FetchSessionIDNotFound.Code})
		return
	}
	var f fetching
	read := func() {
		f = fetching{request: r, req: req, partitions: f.partitions[:0], share: &out.share}
		f.readTopics()
	}
	enough := false
	ready := func() bool {
		read()
		if enough = f.urgent || f.size >= int(req.MinBytes) || req.MaxWaitMillis <= 0 || len(req.Topics) == 0; !enough {
			// A fetch that waits holds nothing.
			if f.share.Release(); f.size > 0 {
				clear(f.partitions)
			}
		}
		return enough
	}
	if !ready() {
		r.await(req, ready)
	}
	if !enough && f.size > 0 {
		read()
	}
	f.respond(out)
}

// await calls ready whenever one of the topics has grown, until it is true or time is up.
func (r *request) await(req *kmsg.FetchRequest, ready func() bool) {
	ctx, cancel := context.WithTimeout(r.present, min(milliseconds(req.MaxWaitMillis), maxFetchWait))
	defer cancel()
	wake := make(chan struct{}, 1)
	watched := map[string]bool{}
	for _, t := range req.Topics {
		// If a topic has just gone, ready will say so.
		if topic, err := r.topic(topicRef{t.Topic, t.TopicID}); err == nil && !watched[topic.Name] {
			watched[topic.Name] = true
			if stop, err := r.ns.Logs.Watch(topic.Name, wake); err == nil {
				defer stop()
			}
		}
	}
	for !ready() {
		select {
		case <-wake:
		case <-ctx.Done():
			return
		}
	}
}

func milliseconds(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func (f *fetching) readTopics() {
	for _, t := range f.req.Topics {
		target := f.openLog(topicRef{t.Topic, t.TopicID}, auth.Consume)
		if target.err == nil {
			f.listed.StartConsuming(target.Name)
		}
		for i := range t.Partitions {
			f.current = fetched{}
			var err error
			if f.current.bounds, err = f.readPartition(&target, &t.Partitions[i]); err != nil {
				f.current, f.urgent = fetched{code: partitionCodes.of(err), bounds: log.Bounds{Start: -1, End: -1, Stable: -1}}, true
			}
			f.partitions = append(f.partitions, f.current)
		}
	}
}

func (f *fetching) add(records []byte) {
	f.current.records = append(f.current.records, records)
	f.current.size += len(records)
	f.size += len(records)
}

func (f *fetching) readPartition(target *topicLog, p *kmsg.FetchRequestTopicPartition) (log.Bounds, error) {
	bounds, err := target.partition(p.Partition, p.CurrentLeaderEpoch)
	switch {
	case err != nil:
		return bounds, err
	case p.FetchOffset < bounds.Start || p.FetchOffset > bounds.End:
		return bounds, kerr.OffsetOutOfRange
	case p.FetchOffset >= visibleEnd(bounds, f.req.IsolationLevel):
		return bounds, nil
	}
	room := min(int(f.req.MaxBytes), maxFetchBytes)
	limit := min(f.size+int(p.PartitionMaxBytes), room)
	// A batch's size is known only once it is read, and trying every partition for one that fits
	// could read a thousand times what is sent.
	if !f.fits(batchOverheadBytes, limit) || (f.urgent && f.size > 0 && f.read >= 2*room) {
		return bounds, nil
	}
	batches, bounds, err := f.readBatches(target.Name, p, bounds, max(limit-f.size, 1))
	if errors.Is(err, errs.ErrDamaged) {
		f.cfg.Logger.Error("cannot read a log for a Kafka fetch", "topic", target.Name, "partition", p.Partition, "error", err)
	}
	epochs, stale := f.epochs(target, p.Partition)
	if err = cmp.Or(stale, err); err != nil {
		return bounds, err
	}
	f.current.records = make([][]byte, 0, 2*len(batches))
	f.read += sizeOf(batches)
	f.urgent = f.urgent || len(batches) == 0 || batches[len(batches)-1].End() < visibleEnd(bounds, f.req.IsolationLevel)
	for more := true; more && err == nil && len(batches) > 0; batches = batches[1:] {
		if epoch := epochs.At(batches[0].First.Offset); batches[0].Kafka != nil {
			more, err = f.passOn(batches[0], epoch, limit)
		} else {
			more, err = f.encodeEvents(target, batches[0], epoch, p.FetchOffset, limit)
			if more && len(batches) == 1 {
				err = f.passGap(batches[0], epochs, limit)
			}
		}
	}
	return bounds, err
}

// readBatches reads a partition once there is memory for that. Only the first partition with records
// waits for it. A later one is left for the next fetch, so answers get smaller when memory is short.
func (f *fetching) readBatches(topic string, p *kmsg.FetchRequestTopicPartition, bounds log.Bounds, maxBytes int) ([]*event.Batch, log.Bounds, error) {
	// Records are in memory as the log has them, and again as they are sent.
	const copies = 2
	expected, decodedBytes := bounds.Estimate(p.FetchOffset, maxBytes)
	for {
		if f.size == 0 {
			if err := f.share.Reserve(f.working, copies*expected+decodedBytes); err != nil {
				return nil, bounds, err
			}
		} else if !f.share.TryAdd(copies * expected) {
			return nil, bounds, nil
		}
		batches, bounds, err := f.readLog(topic, p, maxBytes)
		// Batches are read whole, so a read that is somewhat over the estimate is usual.
		size := sizeOf(batches)
		if size <= expected+max(expected, 2*buffers.Allowance) || f.share.TryAdd(copies*(size-expected)) {
			return batches, bounds, err
		}
		if expected = size; f.size > 0 {
			return nil, bounds, err
		}
	}
}

func (f *fetching) readLog(name string, p *kmsg.FetchRequestTopicPartition, maxBytes int) ([]*event.Batch, log.Bounds, error) {
	if f.req.IsolationLevel != readCommitted {
		return f.ns.Logs.Read(f.working, name, p.Partition, p.FetchOffset, maxBytes)
	}
	batches, outcomes, bounds, err := f.ns.Logs.ReadStable(f.working, name, p.Partition, p.FetchOffset, maxBytes)
	f.current.aborts = outcomes.Aborts()
	return batches, bounds, err
}

// visibleEnd is as far as a client may read.
func visibleEnd(bounds log.Bounds, isolationLevel int8) int64 {
	if isolationLevel == readCommitted {
		return bounds.Stable
	}
	return bounds.End
}

func sizeOf(batches []*event.Batch) (bytes int) {
	for _, batch := range batches {
		bytes += batch.Size()
	}
	return bytes
}

// fits lets the first batch of a response through whatever its size, or its consumer would be stuck.
func (f *fetching) fits(size, limit int) bool {
	if f.size > 0 && f.size+size > limit {
		f.urgent = true
		return false
	}
	return true
}

func (f *fetching) passOn(batch *event.Batch, epoch int32, limit int) (more bool, err error) {
	if event.KafkaBatch(batch.Kafka).Codec() == event.KafkaZstd && f.req.Version < firstZstdFetch {
		return false, kerr.UnsupportedCompressionType
	}
	if !f.fits(len(batch.Kafka), limit) {
		return false, nil
	}
	start := len(f.heads)
	f.heads = append(f.heads, batch.Kafka[:event.KafkaPlaceBytes]...)
	event.KafkaBatch(f.heads[start:]).Place(batch.First.Offset, epoch)
	f.add(f.heads[start:])
	f.add(batch.Kafka[event.KafkaPlaceBytes:])
	return true, nil
}

// passGap ends an answer whose last offsets have been compacted away with an empty batch. Its
// consumer would otherwise ask for them for ever, and never reach the end of the log.
func (f *fetching) passGap(batch *event.Batch, epochs topic.Epochs, limit int) error {
	last := batch.End() - 1
	events, err := batch.EventsFrom(last)
	if err == nil && len(events) == 0 && f.fits(batchOverheadBytes, limit) {
		f.add(event.EmptyKafkaBatch(last, epochs.At(last)))
	}
	return err
}

// encodeEvents makes a batch of the events that came through other doors, from offset on, as far as they fit.
func (f *fetching) encodeEvents(target *topicLog, batch *event.Batch, epoch int32, offset int64, limit int) (more bool, err error) {
	events, err := batch.EventsFrom(offset)
	if err != nil {
		return false, err
	}
	count, size := 0, batchOverheadBytes
	for _, e := range events {
		next := size + e.Size() + recordOverheadBytes + headerOverheadBytes*len(e.Headers)
		if f.size+next > limit && (count > 0 || f.size > 0) {
			f.urgent = true
			break
		}
		count, size = count+1, next
	}
	if count > 0 {
		f.add(appendBatches(make([]byte, 0, size), &target.Topic, events[:count], epoch))
	}
	return count == len(events), nil
}
