package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

const (
	// Older versions are advertised, because librdkafka compresses only if they are, and refused.
	firstProduceVersion = 3
	firstZstdProduce    = 7

	// maxUnpackedBytes bounds what all the batches of one request may decompress to.
	maxUnpackedBytes = 4 * event.MaxKafkaBatchBytes
	// unpackedEventBytes is about what an event costs in memory beyond its content.
	unpackedEventBytes = 256
)

// production is a produce request whose batches are on their way to disk.
type production struct {
	*request
	// transactionalID is nil outside a transaction.
	transactionalID *string

	resp     *kmsg.ProduceResponse
	waiting  []appended
	unpacked int
	// entries is the request's share of the connection's owed.
	entries int64
	// refused is the latest error, if there was one.
	refused error
}

type appended struct {
	out    *kmsg.ProduceResponseTopicPartition
	offset int64
	commit *commit.Commit
}

// produceCost counts the batches in the frame and in the log, their events and records, and the room
// to decode the largest, since they are decoded one at a time.
func (c *conn) produceCost(req *kmsg.ProduceRequest, frameBytes int) int {
	const answerBytes = 256
	cost, mostRoom := 2*frameBytes, 0
	for _, t := range req.Topics {
		events := 0
		for _, p := range t.Partitions {
			records, room := event.KafkaBatch(p.Records).Estimate()
			events, mostRoom, cost = events+records, max(mostRoom, room), cost+answerBytes
		}
		if c.latest != nil {
			cost += c.latest.footprintOf(&t, events)
		} else {
			cost += events * 2 * unpackedEventBytes
		}
	}
	return cost + mostRoom
}

// startProduce hands each batch to the engine, and leaves the wait for the disk to the reply.
func startProduce(r *request, asked kmsg.Request) reply {
	req := asked.(*kmsg.ProduceRequest)
	p := &production{request: r, transactionalID: req.TransactionID, resp: req.ResponseKind().(*kmsg.ProduceResponse)}
	p.resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	overQuota := p.checkQuota()
	for i, t := range req.Topics {
		target := r.openLog(topicRef{t.Topic, t.TopicID}, auth.Publish)
		target.err = cmp.Or(target.err, checkProduce(req), overQuota)
		partitions := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		p.resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		p.waiting = slices.Grow(p.waiting, len(partitions))
		p.entries += int64(max(len(partitions), 1))
		for j, batch := range t.Partitions {
			out := &partitions[j]
			out.Default()
			out.Partition, out.BaseOffset = batch.Partition, -1
			if err := p.append(&target, batch.Records, out); err != nil {
				p.fail(out, err)
			}
		}
	}
	if n := len(p.waiting); n > 0 {
		p.throttle(rateWait(r.ns.Quotas, false))
		r.latest = &r.ns
		r.share.ReleaseAfter(p.waiting[n-1].commit.Done())
	}
	finish := p.acknowledge
	if req.Acks == 0 {
		finish = p.stayQuiet
	}
	// An answer can be a hundred times the size of its request, so only so much may wait for a
	// client that does not read.
	if r.owed.Add(p.entries) > maxProducePartitions {
		return r.alone(finish)
	}
	return finish
}

func checkProduce(req *kmsg.ProduceRequest) error {
	switch {
	case req.Version < firstProduceVersion:
		return kerr.UnsupportedVersion
	case req.Acks < -1 || req.Acks > 1:
		return kerr.InvalidRequiredAcks
	}
	return nil
}

func (p *production) append(target *topicLog, batch event.KafkaBatch, out *kmsg.ProduceResponseTopicPartition) error {
	bounds, err := target.partition(out.Partition, noEpoch)
	if err != nil {
		return err
	}
	if limit := maxBatchBytes(&target.Topic); len(batch) > limit {
		return event.TooLarge("bytes in a batch (max.message.bytes)", len(batch), limit)
	}
	if err := checkFraming(batch); err != nil {
		return err
	}
	// The log's cache keeps the batch. Were that a slice of the request, it would keep all of that too.
	batch = slices.Clone(batch)
	_, room := batch.Estimate()
	if err = p.store(target, batch, room, out); errors.Is(err, event.ErrKafkaRoom) {
		err = p.cfg.Buffers.Overflow(p.working, event.KafkaFullRoom, func() error { return p.store(target, batch, event.KafkaFullRoom, out) })
	}
	if err == nil {
		out.LogStartOffset = bounds.Start
	}
	return err
}

// store decodes a batch within that much room, and hands it to the engine.
func (p *production) store(target *topicLog, batch event.KafkaBatch, room int, out *kmsg.ProduceResponseTopicPartition) error {
	spare := spareEvents.get()
	events, err := p.decode(*spare, batch, room)
	if err != nil {
		return err
	}
	*spare = events
	defer spareEvents.put(spare)
	defer clear(events)
	pub := broker.Publication{Topic: target.Name, Partition: out.Partition, HasPartition: true, Events: events, Kafka: batch}
	id, epoch, sequence := batch.Producer()
	switch {
	case batch.Control():
		return refuse(kerr.InvalidRecord, "a client cannot write a control batch")
	case batch.Transactional() && p.transactionalID == nil:
		return refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id")
	case batch.Transactional() && !p.user.May(auth.Publish, auth.Group, *p.transactionalID):
		return refuse(kerr.TransactionalIDAuthorizationFailed, "%v", p.mayTransact(*p.transactionalID))
	case batch.Codec() == event.KafkaZstd && p.resp.Version < firstZstdProduce:
		return kerr.UnsupportedCompressionType
	case id >= 0 && sequence < 0:
		return refuse(kerr.InvalidRecord, "an idempotent producer's sequence number cannot be negative")
	case id >= 0:
		pub.Producer = &topic.Producer{ID: id, Epoch: epoch, FirstSequence: sequence}
	}
	if batch.Transactional() {
		pub.Transaction = new(caller(*p.transactionalID, id, epoch, p.resp.Version >= firstImplicitProduce))
	}

	if err := p.checkRecords(&target.Topic, batch, events); err != nil {
		return err
	}
	placements, stored, err := p.ns.Begin(p.working, broker.Step{Publications: []broker.Publication{pub}, Admitted: true})
	if err != nil {
		return writeRefusal(err, p.resp.Version >= firstAbortableProduce)
	}
	out.LogAppendTime = p.appendTimeOf(&target.Topic, batch, placements[0])
	p.waiting = append(p.waiting, appended{out, placements[0].ID.Offset, stored})
	return nil
}

func (p *production) decode(spare []event.Event, batch event.KafkaBatch, room int) ([]event.Event, error) {
	if p.unpacked > maxUnpackedBytes {
		return nil, event.TooLarge("bytes of decompressed records in a request", p.unpacked, maxUnpackedBytes)
	}
	events, err := event.DecodeKafkaWithin(spare, batch, room)
	if err != nil {
		if !errors.Is(err, event.ErrKafkaCorrupt) && !errors.Is(err, event.ErrKafkaRoom) {
			p.unpacked += event.MaxKafkaBatchBytes // It may have got that far before it failed.
		}
		return nil, err
	}
	var latest int64
	for i := range events {
		p.unpacked += events[i].Size() + unpackedEventBytes
		latest = max(latest, events[i].ProducedAt)
	}
	if _, claimed := batch.AppendTime(); latest > 0 || claimed {
		batch.CorrectTimes(latest)
	}
	return events, nil
}

func (p *production) fail(out *kmsg.ProduceResponseTopicPartition, err error) {
	out.ErrorCode, out.ErrorMessage = partitionCodes.explain(err)
	p.refused = err
}

func (p *production) acknowledge(out *answers) error {
	defer p.owed.Add(-p.entries)
	for _, a := range p.waiting {
		select {
		case <-a.commit.Done():
		default:
			out.flush()
		}
		if err := a.commit.Wait(p.working); err != nil {
			p.fail(a.out, err)
		} else {
			a.out.BaseOffset = a.offset
		}
	}
	out.respond(p.header, p.resp)
	return nil
}

// stayQuiet is the reply to acks=0. Hanging up is then the only way to tell the client of an error.
func (p *production) stayQuiet(*answers) error {
	p.owed.Add(-p.entries)
	if p.refused != nil {
		return fmt.Errorf("a produce with acks=0 was refused: %w", p.refused)
	}
	return nil
}

// initProducerID gives a new id even to a producer that names its old one, as Kafka does outside
// transactions.
func (r *request) initProducerID(req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	if req.TransactionalID != nil {
		r.initTransactions(req, resp)
		return
	}
	err := r.user.CheckSome(auth.Publish, auth.Topic)
	if err == nil {
		resp.ProducerID, err = r.ns.Logs.NewProducerID(r.working)
	}
	if err != nil {
		resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = producerIDCodes.of(err), -1, -1
	}
}
