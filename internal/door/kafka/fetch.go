package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/auth"
	"waybill/internal/broker"
	"waybill/internal/event"
)

const (
	maxFetchBytes  = 16 << 20
	maxFetchWait   = 5 * time.Minute
	firstZstdFetch = 10

	// Upper bounds on what Kafka's layout adds, for keeping within a limit before laying out.
	batchOverheadBytes  = 61
	recordOverheadBytes = 96
	headerOverheadBytes = 8
)

// fetching is one pass over the partitions of a fetch.
type fetching struct {
	*request
	req *kmsg.FetchRequest
	// records holds the batches of all the partitions, which keep slices of it.
	records []byte
	// urgent says that waiting would not improve the answer: it has an error, or is as full as it may be.
	urgent bool
}

func (r *request) fetch(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	// Every answer has session id zero, which tells the client to keep sending whole requests.
	if req.SessionEpoch > 0 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return
	}
	buffer := buffers.Get().(*[]byte)
	r.afterwards = func() error {
		recycle(buffer)
		return nil
	}
	ready := func() bool {
		f := fetching{request: r, req: req, records: (*buffer)[:0]}
		resp.Topics = f.readTopics()
		*buffer = f.records
		return f.urgent || len(f.records) >= int(req.MinBytes)
	}
	if !ready() && req.MaxWaitMillis > 0 && len(req.Topics) > 0 {
		r.await(req, ready)
	}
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
			if stop, err := r.ns.WatchLog(topic.Name, wake); err == nil {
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

func (f *fetching) readTopics() []kmsg.FetchResponseTopic {
	topics := make([]kmsg.FetchResponseTopic, len(f.req.Topics))
	for i, t := range f.req.Topics {
		log := f.openLog(topicRef{t.Topic, t.TopicID}, auth.Consume)
		partitions := make([]kmsg.FetchResponseTopicPartition, len(t.Partitions))
		topics[i] = kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		for j := range t.Partitions {
			out := &partitions[j]
			out.Default()
			// Null records would break librdkafka.
			out.Partition, out.HighWatermark, out.RecordBatches = t.Partitions[j].Partition, -1, []byte{}

			start := len(f.records)
			bounds, err := f.readPartition(&log, &t.Partitions[j])
			if err != nil {
				f.records, f.urgent, out.ErrorCode = f.records[:start], true, partitionCodes.of(err)
				continue
			}
			out.HighWatermark, out.LastStableOffset, out.LogStartOffset = bounds.End, bounds.End, bounds.Start
			if len(f.records) > start {
				out.RecordBatches = f.records[start:]
			}
		}
	}
	return topics
}

func (f *fetching) readPartition(log *topicLog, p *kmsg.FetchRequestTopicPartition) (broker.Bounds, error) {
	bounds, err := log.partition(p.Partition, p.CurrentLeaderEpoch)
	switch {
	case err != nil || p.FetchOffset == bounds.End:
		return bounds, err
	case p.FetchOffset < bounds.Start || p.FetchOffset > bounds.End:
		return bounds, kerr.OffsetOutOfRange
	}
	limit := min(len(f.records)+int(p.PartitionMaxBytes), int(f.req.MaxBytes), maxFetchBytes)
	if !f.fits(batchOverheadBytes, limit) {
		return bounds, nil
	}
	batches, bounds, err := f.ns.ReadLog(f.working, log.Name, p.Partition, p.FetchOffset, max(limit-len(f.records), 1))
	if errors.Is(err, broker.ErrDamaged) {
		f.cfg.Logger.Error("cannot read a log for a Kafka fetch", "topic", log.Name, "partition", p.Partition, "error", err)
	}
	for more := true; more && err == nil && len(batches) > 0; batches = batches[1:] {
		if batches[0].Kafka != nil {
			more, err = f.copyBatch(batches[0], limit)
		} else {
			more, err = f.layOut(batches[0], p.FetchOffset, limit)
		}
	}
	return bounds, err
}

// fits lets the first batch of a response through whatever its size, or its consumer would be stuck.
func (f *fetching) fits(size, limit int) bool {
	if len(f.records) > 0 && len(f.records)+size > limit {
		f.urgent = true
		return false
	}
	return true
}

func (f *fetching) copyBatch(batch *event.Batch, limit int) (more bool, err error) {
	if event.KafkaBatch(batch.Kafka).Codec() == event.KafkaZstd && f.req.Version < firstZstdFetch {
		return false, kerr.UnsupportedCompressionType
	}
	if !f.fits(len(batch.Kafka), limit) {
		return false, nil
	}
	start := len(f.records)
	f.records = append(f.records, batch.Kafka...)
	event.KafkaBatch(f.records[start:]).Place(batch.First.Offset, leaderEpoch)
	return true, nil
}

// layOut makes a batch of the events that came through other doors, from offset on, as far as they fit.
func (f *fetching) layOut(batch *event.Batch, offset int64, limit int) (more bool, err error) {
	events, err := batch.Events()
	if err != nil {
		return false, err
	}
	events = events[max(offset-batch.First.Offset, 0):]
	count, size := 0, batchOverheadBytes
	for _, e := range events {
		size += e.Size() + recordOverheadBytes + headerOverheadBytes*len(e.Headers)
		if len(f.records)+size > limit && (count > 0 || len(f.records) > 0) {
			f.urgent = true
			break
		}
		count++
	}
	if count > 0 {
		f.records = event.AppendKafka(f.records, events[:count], leaderEpoch)
	}
	return count == len(events), nil
}
