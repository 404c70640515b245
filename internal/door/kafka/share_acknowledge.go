package kafka

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// The types of acknowledgement.
const (
	ackGap = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
	ackTypes
)

var shareOutcomes = [ackTypes]ledger.Outcome{
	// No offset is handed out without its record, so a client that finds a gap could not read one.
	ackGap:     {Action: ledger.Nack, Class: ledger.InvalidPayload, Excerpt: "the share consumer found no record at this offset"},
	ackAccept:  {Action: ledger.Ack},
	ackRelease: {Action: ledger.Nack, Class: ledger.Rejected, Excerpt: "released by a share consumer"},
	ackReject:  {Action: ledger.Nack, Class: ledger.InvalidPayload, Excerpt: "rejected by a share consumer"},
	ackRenew:   {Action: ledger.Extend},
}

var (
	shareSessionClosed = ledger.Outcome{Excerpt: "the share consumer closed without an acknowledgement"}
	errNotAcquired     = refuse(kerr.InvalidRecordState, "the member does not hold the record: its lock ran out, or it was acknowledged or discarded")
)

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// shareCall is a ShareFetch or a ShareAcknowledge under way.
type shareCall struct {
	*request
	group   catalog.Subscription
	session *shareSession
	// renews says that the request declared renewals, and closes that it ends its session.
	renews, closes bool

	// settling holds the acknowledgements by type, and then stored is the last commit with any of them.
	settling [ackTypes]settling
	stored   *commit.Commit
	// acknowledged has an entry for each partition with acknowledgements: nil, or why not all were taken.
	acknowledged map[sharePartition]error
}

type settling struct {
	receipts []delivery.Receipt
	// runs says which partition each stretch of the receipts is from.
	runs []settlingRun
}

type settlingRun struct {
	partition sharePartition
	end       int
}

var errNoShareGroup = refuse(kerr.ShareSessionNotFound, "there is no such share group: a heartbeat makes it")

// beginShareCall returns with the session locked.
func (r *request) beginShareCall(group, member *string, epoch int32) (*shareCall, error) {
	if err := r.checkShareGroup(auth.Consume, text(group)); err != nil {
		return nil, err
	}
	if text(group) == "" || text(member) == "" || len(*member) > maxLabelBytes {
		return nil, refuse(kerr.InvalidRequest, "a share request needs a group id, and a member id of at most %d bytes", maxLabelBytes)
	}
	settings, err := r.ns.Subscriptions.Settings(*group)
	if errors.Is(err, errs.ErrNotFound) || err == nil && !settings.ShareGroup {
		err = errNoShareGroup
	} else if err == nil {
		err = r.checkShareFetch(*group)
	}
	if err != nil {
		return nil, err
	}
	session, err := r.enterShareSession(*group, *member, epoch)
	return &shareCall{request: r, group: settings, session: session, closes: epoch == shareCloses, acknowledged: map[sharePartition]error{}}, err
}

// acknowledge takes all of a partition's batches, or none.
func (c *shareCall) acknowledge(p sharePartition, batches []ackBatch) {
	holds := c.session.held[p]
	err := c.checkAcks(batches)
	if _, repeat := c.acknowledged[p]; repeat {
		err = refuse(kerr.InvalidRequest, "a request acknowledges in a partition once")
	}
	if err == nil && !holdsAll(holds, batches) {
		target := c.openLog(topicRef{id: p.topic}, auth.Consume)
		_, err = target.partition(p.index, noEpoch)
		err = cmp.Or(err, errNotAcquired)
	}
	if c.acknowledged[p] = cmp.Or(c.acknowledged[p], err); err != nil {
		return
	}
	var renewedTo int64
	if c.renews {
		renewedTo = c.ns.Now().Add(c.group.Lease).UnixMilli()
	}
	for _, b := range batches {
		for i := range int(b.LastOffset-b.FirstOffset) + 1 {
			offset, kind := b.FirstOffset+int64(i), b.AcknowledgeTypes[min(i, len(b.AcknowledgeTypes)-1)]
			receipt := holds[offset].receipt
			c.settling[kind].receipts = append(c.settling[kind].receipts, receipt)
			if kind == ackRenew {
				holds[offset] = shareHold{receipt, renewedTo}
			} else {
				delete(holds, offset)
			}
		}
	}
	for kind := range c.settling {
		s := &c.settling[kind]
		s.runs = append(s.runs, settlingRun{p, len(s.receipts)})
	}
}

func (c *shareCall) checkAcks(batches []ackBatch) error {
	previous := int64(-1)
	for _, b := range batches {
		types := b.AcknowledgeTypes
		switch {
		case b.FirstOffset <= previous || b.LastOffset < b.FirstOffset:
			return refuse(kerr.InvalidRequest, "acknowledgements must be in order of offset, and must not overlap")
		case len(types) != 1 && int64(len(types)-1) != b.LastOffset-b.FirstOffset:
			return refuse(kerr.InvalidRequest, "a batch has one type of acknowledgement, or one for each offset")
		case slices.Min(types) < 0 || slices.Max(types) >= ackTypes:
			return refuse(kerr.InvalidRequest, "unknown type of acknowledgement")
		case slices.Max(types) == ackRenew && !c.renews:
			return refuse(kerr.InvalidRequest, "a request with renewals must say that it has them")
		case slices.Max(types) == ackRenew && configsIn(&c.group).value(shareRenewals) != "true":
			return refuse(kerr.InvalidRecordState, "%s is false for this group", shareRenewals)
		}
		previous = b.LastOffset
	}
	return nil
}

// holdsAll stops at the first offset that is not held, so a batch that spans billions costs nothing.
func holdsAll(holds map[int64]shareHold, batches []ackBatch) bool {
	for _, b := range batches {
		for offset := b.FirstOffset; offset <= b.LastOffset; offset++ {
			if _, held := holds[offset]; !held {
				return false
			}
		}
	}
	return true
}

// settle hands the acknowledgements to the engine without waiting, so that a fetch can share their
// commit, and unlocks the session.
func (c *shareCall) settle() {
	defer c.session.mu.Unlock()
	for kind, s := range c.settling {
		if len(s.receipts) == 0 {
			continue
		}
		outcome := shareOutcomes[kind]
		if outcome.OnlyInFlight = true; kind == ackRenew {
			outcome.Lease = c.group.Lease
		}
		verdicts, stored, err := c.ns.Workers.BeginSettle(c.working, c.group.Name, outcome, s.receipts...)
		c.stored = cmp.Or(stored, c.stored)
		start := 0
		for _, run := range s.runs {
			if run.end > start && (err != nil || slices.Max(verdicts[start:run.end]) != ledger.Accepted) {
				c.acknowledged[run.partition] = cmp.Or(err, errNotAcquired)
			}
			start = run.end
		}
	}
	if c.closes {
		c.endShareSession(c.session, shareSessionClosed)
	}
}

// awaitSettled returns once acknowledged is true of what is on disk.
func (c *shareCall) awaitSettled() {
	if c.stored == nil {
		return
	}
	if err := c.stored.Wait(c.working); err != nil {
		for p, refused := range c.acknowledged {
			c.acknowledged[p] = cmp.Or(refused, err)
		}
	}
}

func (c *shareCall) lockMillis() int32 { return int32(c.group.Lease.Milliseconds()) }

func (r *request) shareAcknowledge(req *kmsg.ShareAcknowledgeRequest, resp *kmsg.ShareAcknowledgeResponse) {
	if req.ShareSessionEpoch == shareOpens {
		resp.ErrorCode = groupCodes.of(cmp.Or(r.checkShareGroup(auth.Consume, text(req.GroupID)), error(kerr.InvalidShareSessionEpoch)))
		return
	}
	c, err := r.beginShareCall(req.GroupID, req.MemberID, req.ShareSessionEpoch)
	if resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(err); err != nil {
		return
	}
	c.renews = req.IsRenewAck
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if len(p.AcknowledgementBatches) > 0 {
				c.acknowledge(sharePartition{t.TopicID, p.Partition}, p.AcknowledgementBatches)
			}
		}
	}
	c.settle()
	c.awaitSettled()

	resp.AcquisitionLockTimeoutMillis = c.lockMillis()
	for _, t := range req.Topics {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: t.TopicID}
		for _, p := range t.Partitions {
			out := kmsg.NewShareAcknowledgeResponseTopicPartition()
			out.Partition, out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = p.Partition, -1, noEpoch
			out.ErrorCode, out.ErrorMessage = partitionCodes.explain(c.acknowledged[sharePartition{t.TopicID, p.Partition}])
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}
