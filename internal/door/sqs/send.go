package sqs

import (
	"waybill/internal/broker"
	"waybill/internal/event"
)

const maxTraceHeaderBytes = 1024

// outgoing is a message as a sender gives it.
type outgoing struct {
	MessageBody             string
	DelaySeconds            *int
	MessageAttributes       named[attributeValue] `query:"MessageAttribute"`
	MessageSystemAttributes named[attributeValue] `query:"MessageSystemAttribute"`
	GroupID                 string                `json:"MessageGroupId" query:"MessageGroupId"`
	DeduplicationID         string                `json:"MessageDeduplicationId" query:"MessageDeduplicationId"`
}

// size counts what AWS counts, which leaves out system attributes.
func (m *outgoing) size() int {
	n := len(m.MessageBody)
	for name, value := range m.MessageAttributes {
		n += len(name) + len(value.DataType) + len(value.bytes())
	}
	return n
}

type sent struct {
	MessageID                    string `json:"MessageId" xml:"MessageId"`
	MD5OfMessageBody             string
	MD5OfMessageAttributes       string `json:",omitempty" xml:",omitempty"`
	MD5OfMessageSystemAttributes string `json:",omitempty" xml:",omitempty"`
	SequenceNumber               string `json:",omitempty" xml:",omitempty"`
}

type sendInput struct {
	queueRef
	outgoing
}

func (c *call) sendMessage(in *sendInput) (*sent, error) {
	q, err := c.queue(in.queueRef)
	if err != nil {
		return nil, err
	}
	results, refusals, err := c.send(q, []*outgoing{&in.outgoing})
	if err != nil {
		return nil, err
	}
	return &results[0], refusals[0]
}

type sendEntry struct {
	entryID
	outgoing
}

type sendBatchInput struct {
	queueRef
	Entries []sendEntry `query:"SendMessageBatchRequestEntry"`
}

type sentEntry struct {
	entryID
	sent
}

func (c *call) sendMessageBatch(in *sendBatchInput) (*batchResult[sentEntry], error) {
	q, err := c.queue(in.queueRef)
	if err != nil {
		return nil, err
	}
	if err := checkBatch(in.Entries); err != nil {
		return nil, err
	}
	messages, total := make([]*outgoing, len(in.Entries)), 0
	for i := range in.Entries {
		messages[i] = &in.Entries[i].outgoing
		total += messages[i].size()
	}
	if total > maxMessageBytes {
		return nil, batchTooLong.errorf("Batch requests cannot be longer than %d bytes. You have sent %d bytes.", maxMessageBytes, total)
	}
	results, refusals, err := c.send(q, messages)
	if err != nil {
		return nil, err
	}
	batch := newBatchResult[sentEntry]()
	for i, entry := range in.Entries {
		batch.add(entry.entryID, sentEntry{entry.entryID, results[i]}, refusals[i])
	}
	return batch, nil
}

// send publishes the acceptable messages in one commit, and gives a result or a refusal for each.
func (c *call) send(q *queue, messages []*outgoing) (results []sent, refusals []error, err error) {
	results, refusals = make([]sent, len(messages)), make([]error, len(messages))
	events := make([]event.Event, 0, len(messages))
	for i, m := range messages {
		var e event.Event
		if e, refusals[i] = q.event(m, c.user.Name); refusals[i] == nil {
			events = append(events, e)
			results[i] = sent{
				MD5OfMessageBody:             md5Hex(e.Body),
				MD5OfMessageAttributes:       attributesDigest(m.MessageAttributes),
				MD5OfMessageSystemAttributes: attributesDigest(m.MessageSystemAttributes),
			}
		}
	}
	if len(events) == 0 {
		return results, refusals, nil
	}
	placements, err := c.ns.Publish(c.ctx, broker.Publication{Subscription: q.Name, Events: events})
	if err != nil {
		return nil, nil, err
	}
	for i := range messages {
		if refusals[i] != nil {
			continue
		}
		placed := placements[0]
		placements = placements[1:]
		if placed.Overflowed {
			refusals[i] = overLimit.errorf("The queue is at the length limit of its subscription.")
		}
		results[i].MessageID = placed.ID.String()
		if q.fifo() {
			results[i].SequenceNumber = sequenceNumber(placed.ID)
		}
	}
	return results, refusals, nil
}

// event checks a message and turns it into an event.
func (q *queue) event(m *outgoing, sender string) (event.Event, error) {
	if err := q.checkContent(m); err != nil {
		return event.Event{}, err
	}
	if err := q.checkOrdering(m); err != nil {
		return event.Event{}, err
	}
	delay, err := q.delayOf(m)
	if err != nil {
		return event.Event{}, err
	}
	own := properties{sender: sender, deduplicationID: m.DeduplicationID}
	if own.trace, err = m.trace(); err != nil {
		return event.Event{}, err
	}
	e := event.Event{Origin: event.SQS, Body: []byte(m.MessageBody), Delay: seconds(delay), HasDelay: m.DelaySeconds != nil && !q.fifo()}
	if m.GroupID != "" {
		e.Key = []byte(m.GroupID)
	}
	if q.fifo() {
		if own.deduplicationID == "" {
			own.deduplicationID = sha256Hex(e.Body)
		}
		e.DedupKey = own.deduplicationID
		if q.note(deduplicationScope) == scopeGroup {
			// Neither id can hold a space, so no two pairs give the same key.
			e.DedupKey = m.GroupID + " " + own.deduplicationID
		}
	}
	e.Properties = own.pack()
	setHeaders(&e, m.MessageAttributes)
	return e, nil
}

func (q *queue) checkContent(m *outgoing) error {
	switch limit := messageBytes.of(q); {
	case m.MessageBody == "":
		return missing("MessageBody")
	case m.size() > limit:
		return invalidParameterValue.errorf("One or more parameters are invalid. Reason: Message must be shorter than %d bytes.", limit)
	case !IsText(m.MessageBody):
		return notText("The message body")
	}
	return checkAttributes(m.MessageAttributes)
}

func (q *queue) checkOrdering(m *outgoing) error {
	switch {
	case !q.fifo() && m.DeduplicationID != "":
		return invalidParameterValue.errorf("The parameter MessageDeduplicationId is not valid for this queue type.")
	case q.fifo() && m.GroupID == "":
		return missing("MessageGroupId")
	case q.fifo() && m.DeduplicationID == "" && q.note(contentBasedDeduplication) != "true":
		return invalidParameterValue.errorf("The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly.")
	}
	if err := checkToken("MessageGroupId", m.GroupID); err != nil {
		return err
	}
	return checkToken("MessageDeduplicationId", m.DeduplicationID)
}

// delayOf gives the message's own delay. The broker applies the queue's to one that has none.
func (q *queue) delayOf(m *outgoing) (int, error) {
	if !q.fifo() {
		return intParameter("DelaySeconds", m.DelaySeconds, 0, 0, maxDelaySeconds)
	}
	if m.DelaySeconds != nil && *m.DelaySeconds != 0 {
		return 0, invalidParameterValue.errorf("Value %d for parameter DelaySeconds is invalid. Reason: A FIFO queue takes no delay for one message.", *m.DelaySeconds)
	}
	return 0, nil
}

func (m *outgoing) trace() (string, error) {
	var trace string
	for name, value := range m.MessageSystemAttributes {
		if name != traceHeader || value.DataType != typeString || len(value.bytes()) > maxTraceHeaderBytes {
			return "", invalidParameterValue.errorf("The only message system attribute is %s, a String of at most %d bytes.", traceHeader, maxTraceHeaderBytes)
		}
		if err := value.check(name); err != nil {
			return "", err
		}
		trace = *value.StringValue
	}
	return trace, nil
}
