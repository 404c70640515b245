package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/buffers"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// A record is in memory as the log has it, in its batch, and in the response.
const sharedCopies = 3

// sharedBatches holds the buffers in which a fetch's batches are encoded.
var sharedBatches = pool[byte]{maxCap: maxPooledBytes}

type sharedPartition = kmsg.ShareFetchResponseTopicPartition

// shareFetching is one ShareFetch.
type shareFetching struct {
	*shareCall
	req   *kmsg.ShareFetchRequest
	share *buffers.Share
	// reserved is the size of the records that share has memory for.
	reserved int

	// answers has an entry for each partition that was named, has records or has failed. order lists them.
	answers map[sharePartition]*sharedPartition
	order   []sharePartition
}

func startShareFetch(r *request, req kmsg.Request) reply {
	return r.alone(func(out *answers) error {
		defer r.endRead()
		batches := sharedBatches.get()
		defer sharedBatches.put(batches)
		resp := req.ResponseKind().(*kmsg.ShareFetchResponse)
		resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(r.shareFetch(req.(*kmsg.ShareFetchRequest), resp, &out.share, batches))
		out.respond(r.header, resp)
		return nil
	})
}

func checkShareFetch(req *kmsg.ShareFetchRequest) error {
	const batchOptimized, recordLimit = 0, 1
	acknowledges := slices.ContainsFunc(req.Topics, func(t kmsg.ShareFetchRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.ShareFetchRequestTopicPartition) bool { return len(p.AcknowledgementBatches) > 0 })
	})
	switch {
	case req.ShareSessionEpoch == shareOpens && acknowledges:
		return refuse(kerr.InvalidRequest, "the fetch that opens a session cannot acknowledge")
	case req.IsRenewAck && req.MaxBytes|req.MinBytes|req.MaxRecords|req.MaxWaitMillis != 0:
		return refuse(kerr.InvalidRequest, "a fetch that renews must ask for no records and no wait")
	case req.ShareAcquireMode != batchOptimized && req.ShareAcquireMode != recordLimit:
		return refuse(kerr.InvalidRequest, "unknown acquire mode %d", req.ShareAcquireMode)
	}
	return nil
}

func (r *request) shareFetch(req *kmsg.ShareFetchRequest, resp *kmsg.ShareFetchResponse, share *buffers.Share, batches *[]byte) error {
	if err := checkShareFetch(req); err != nil {
		return err
	}
	patience := min(milliseconds(req.MaxWaitMillis), maxFetchWait)
	call, err := r.beginShareCall(req.GroupID, req.MemberID, req.ShareSessionEpoch)
	if errors.Is(err, errNoShareGroup) && req.ShareSessionEpoch == shareOpens {
		wait.Sleep(r.present, patience) // Clients ask again at once.
	}
	if err != nil {
		return err
	}
	f := &shareFetching{shareCall: call, req: req, share: share, answers: map[sharePartition]*sharedPartition{}}
	f.renews = req.IsRenewAck
	r.listed.StartConsuming(f.group.Name)
	if refused := f.readPartitions(); refused {
		patience = 0
	}
	fetches := f.session.fetches
	f.settle()

	if !f.closes && req.MaxRecords > 0 && req.MaxBytes > 0 && len(fetches) > 0 {
		deliveries, err := r.ns.Workers.Receive(r.present, f.group.Name, delivery.ReceiveOptions{
			Max: min(int(req.MaxRecords), delivery.MaxReceive), MaxBytes: int(req.MaxBytes), Wait: patience,
			Volatile: true, Timed: true, BeforeRead: f.reserve, Scope: scopeOf(fetches, &f.group),
		})
		if err != nil && r.present.Err() == nil {
			for _, p := range fetches {
				out := f.answer(p)
				out.ErrorCode, out.ErrorMessage = partitionCodes.explain(err)
			}
		}
		f.send(f.keepWhatFits(deliveries), fetches, batches)
	}
	f.awaitSettled()
	f.fill(resp)
	return nil
}

func scopeOf(fetches map[ledger.Partition]sharePartition, s *catalog.Subscription) *ledger.Scope {
	// The engine asks about one partition many times running. No topic has the id zero.
	var latest ledger.Partition
	var has bool
	return &ledger.Scope{MaxInFlight: int(configsIn(s).number(shareRecordLocks)), Has: func(p ledger.Partition) bool {
		if p != latest {
			latest = p
			_, has = fetches[p]
		}
		return has
	}}
}

func (f *shareFetching) answer(p sharePartition) *sharedPartition {
	out := f.answers[p]
	if out == nil {
		out = &sharedPartition{Partition: p.index, Records: []byte{}}
		out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = -1, noEpoch
		f.answers[p], f.order = out, append(f.order, p)
	}
	return out
}

// readPartitions takes the acknowledgements and brings the session up to date. It reports whether a partition was refused.
func (f *shareFetching) readPartitions() (refused bool) {
	added := map[ledger.Partition]sharePartition{}
	for _, t := range f.req.Topics {
		for _, asked := range t.Partitions {
			p := sharePartition{t.TopicID, asked.Partition}
			out := f.answer(p)
			if len(asked.AcknowledgementBatches) > 0 {
				f.acknowledge(p, lists.Map(asked.AcknowledgementBatches, func(b kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch) ackBatch { return ackBatch(b) }))
			}
			if !f.closes && !f.session.isFetching(p) {
				out.ErrorCode = partitionCodes.of(f.add(added, p))
				refused = refused || out.ErrorCode != 0
			}
		}
	}
	var forgotten []sharePartition
	for _, t := range f.req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			forgotten = append(forgotten, sharePartition{t.TopicID, index})
		}
	}
	f.session.change(added, forgotten)
	return refused
}

func (f *shareFetching) add(added map[ledger.Partition]sharePartition, p sharePartition) error {
	topic, err := f.ns.Topics.Identify(p.topic)
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return kerr.UnknownTopicID
	case err != nil:
		return err
	case p.index < 0 || int(p.index) >= topic.Partitions:
		return kerr.UnknownTopicOrPartition
	case len(f.session.fetches)+len(added) >= maxShareSessionPartitions:
		return kerr.InvalidRequest
	}
	added[ledger.Partition{Topic: topic.ID, Index: p.index}] = p
	return nil
}

// reserve runs once there are leases, so a fetch that waits holds nothing.
func (f *shareFetching) reserve(ctx context.Context, count, bodyBytes int) error {
	const usualMetadataBytes = 128
	f.reserved = bodyBytes + count*(recordOverheadBytes+usualMetadataBytes)
	return f.share.Reserve(ctx, sharedCopies*f.reserved+log.ReadFootprint(count))
}

// keepWhatFits gives back the deliveries that their keys and headers, which the engine does not count,
// push past the client's limit or the memory that there is. The first always fits.
func (f *shareFetching) keepWhatFits(deliveries []delivery.Delivery) []delivery.Delivery {
	within := func(limit int) (count, size int) {
		for ; count < len(deliveries); count++ {
			e := deliveries[count].Event
			next := size + e.Size() + recordOverheadBytes + headerOverheadBytes*len(e.Headers)
			if next > limit && count > 0 {
				break
			}
			size = next
		}
		return count, size
	}
	count, size := within(min(int(f.req.MaxBytes), maxFetchBytes))
	if !f.share.TryAdd(sharedCopies * (size - f.reserved)) {
		count, _ = within(f.reserved)
	}
	f.giveBack(deliveries[count:])
	return deliveries[:count]
}

func (f *shareFetching) giveBack(deliveries []delivery.Delivery) {
	if len(deliveries) > 0 {
		receipts := lists.Map(deliveries, func(d delivery.Delivery) delivery.Receipt { return d.Receipt })
		// If this fails the leases have ended with their subscription or engine.
		_, _, _ = f.ns.Workers.BeginSettle(f.working, f.group.Name, ledger.Outcome{Action: ledger.Unsent}, receipts...)
	}
}

// send has the session hold the deliveries, and puts them in their partitions' answers. Clients read a
// partition's records in one pass by offset, and a retry or a redrive may come from anywhere in the log.
func (f *shareFetching) send(deliveries []delivery.Delivery, fetches map[ledger.Partition]sharePartition, batches *[]byte) {
	if len(deliveries) == 0 {
		return
	}
	slices.SortFunc(deliveries, func(x, y delivery.Delivery) int {
		a, b := &x.Event.ID, &y.Event.ID
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	f.session.mu.Lock()
	defer f.session.mu.Unlock()
	if f.session.opener == nil {
		f.giveBack(deliveries)
		return
	}
	f.session.sweep(f.ns.Now().UnixMilli())
	for len(deliveries) > 0 {
		at := ledger.PartitionOf(deliveries[0].Event.ID)
		count := slices.IndexFunc(deliveries, func(d delivery.Delivery) bool { return ledger.PartitionOf(d.Event.ID) != at })
		if count < 0 {
			count = len(deliveries)
		}
		f.session.hold(fetches[at], deliveries[:count])
		*batches = f.encode(*batches, f.answer(fetches[at]), deliveries[:count])
		deliveries = deliveries[count:]
	}
}

// encode makes a batch of each run of consecutive offsets. The producers' own batches would carry
// records that belong to other members, up to a thousand times what was acquired.
func (f *shareFetching) encode(b []byte, out *sharedPartition, deliveries []delivery.Delivery) []byte {
	// A deleted topic has no epochs or settings, and its records are still to be delivered.
	epochs, noEpochs := f.ns.Logs.Epochs(deliveries[0].Topic, out.Partition)
	topic, _ := f.ns.Topics.Settings(deliveries[0].Topic)
	start, run := len(b), make([]*event.Event, 0, len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		offset, count := d.Event.ID.Offset, int16(min(d.Failures+1, math.MaxInt16))
		if last := len(out.AcquiredRecords) - 1; len(run) > 0 && out.AcquiredRecords[last].DeliveryCount == count {
			out.AcquiredRecords[last].LastOffset = offset
		} else {
			out.AcquiredRecords = append(out.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{FirstOffset: offset, LastOffset: offset, DeliveryCount: count})
		}
		if run = append(run, d.Event); i+1 == len(deliveries) || deliveries[i+1].Event.ID.Offset != offset+1 {
			epoch := int32(noEpoch)
			if noEpochs == nil {
				epoch = epochs.At(run[0].ID.Offset)
			}
			b, run = appendBatches(b, &topic, run, epoch), run[:0]
		}
	}
	out.Records = b[start:]
	return b
}

func (f *shareFetching) fill(resp *kmsg.ShareFetchResponse) {
	resp.AcquisitionLockTimeoutMillis = f.lockMillis()
	places := map[[16]byte]int{}
	for _, p := range f.order {
		place, listed := places[p.topic]
		if !listed {
			place, resp.Topics = len(resp.Topics), append(resp.Topics, kmsg.ShareFetchResponseTopic{TopicID: p.topic})
			places[p.topic] = place
		}
		out := f.answers[p]
		out.AcknowledgeErrorCode, out.AcknowledgeErrorMessage = partitionCodes.explain(f.acknowledged[p])
		resp.Topics[place].Partitions = append(resp.Topics[place].Partitions, *out)
	}
}
