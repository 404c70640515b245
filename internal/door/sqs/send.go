package sqs

import (
	"cmp"

	"waybill/internal/broker"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/event"
	"waybill/internal/protocol/sqs"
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
func (m *outgoing) size() int { return len(m.MessageBody) + awsapi.AttributesSize(m.MessageAttributes) }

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
	only, err := c.send([]sendEntry{{outgoing: in.outgoing}})
	return &only[0].result.sent, cmp.Or(err, only[0].refusal)
}

type sendEntry struct {
	entryID
	outgoing
}

type sentEntry struct {
	entryID
	sent
}

func (c *call) sendMessageBatch(in *batchInput[sendEntry]) (*batchResult[sentEntry], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	total := 0
	for i := range in.Entries {
		total += in.Entries[i].size()
		// Sending the rest would put a group's later messages ahead of this one.
		if err := c.queue.requireOrdering(&in.Entries[i].outgoing); err != nil {
			return nil, err
		}
	}
	if total > maxMessageBytes {
		return nil, batchTooLong.errorf("Batch requests cannot be longer than %d bytes. You have sent %d bytes.", maxMessageBytes, total)
	}
	answers, err := c.send(in.Entries)
	return resultOf(answers), err
}

// send publishes the acceptable messages in one commit. It gives an answer for each, even with an error.
func (c *call) send(entries []sendEntry) ([]answer[sentEntry], error) {
	q, answers := c.queue, make([]answer[sentEntry], len(entries))
	events, accepted := make([]event.Event, 0, len(entries)), make([]*answer[sentEntry], 0, len(entries))
	for i := range entries {
		m, a := &entries[i], &answers[i]
		e, err := q.event(&m.outgoing, c.user.Name)
		if a.entryID, a.refusal = m.entryID, err; err == nil {
			events, accepted = append(events, e), append(accepted, a)
			a.result = sentEntry{m.entryID, sent{
				MD5OfMessageBody:             md5Hex(e.Body),
				MD5OfMessageAttributes:       attributesDigest(m.MessageAttributes),
				MD5OfMessageSystemAttributes: attributesDigest(m.MessageSystemAttributes),
			}}
		}
	}
	if len(events) == 0 {
		return answers, nil
	}
	if err := c.makeFairFor(events); err != nil {
		return answers, err
	}
	placements, err := c.ns.Commit(c.ctx, broker.Step{Publications: []broker.Publication{{Subscription: q.Name, Events: events}}})
	for i, placed := range placements {
		a := accepted[i]
		if placed.Overflowed {
			a.refusal = overLimit.errorf("The queue is at the length limit of its subscription.")
		}
		a.result.MessageID = placed.ID.String()
		if q.fifo() {
			a.result.SequenceNumber = awsapi.SequenceNumber(placed.ID)
		}
	}
	return answers, err
}

// event checks a message and turns it into an event.
func (q *queue) event(m *outgoing, sender string) (event.Event, error) {
	delay, badDelay := q.delayOf(m)
	trace, badTrace := m.trace()
	if err := cmp.Or(q.checkContent(m), q.checkOrdering(m), badDelay, badTrace); err != nil {
		return event.Event{}, err
	}
	own := awsapi.Properties{Sender: sender, DeduplicationID: m.DeduplicationID, Trace: trace}
	e := event.Event{Origin: event.SQS, Body: []byte(m.MessageBody), Delay: seconds(delay), HasDelay: m.DelaySeconds != nil && !q.fifo()}
	if m.GroupID != "" {
		e.Key = []byte(m.GroupID)
	}
	if q.fifo() {
		own.DeduplicationID, e.DedupKey = awsapi.Deduplication(m.DeduplicationID, m.MessageBody, m.GroupID, q.note(deduplicationScope) == scopeGroup)
	}
	e.Properties = own.Pack()
	awsapi.SetHeaders(&e, m.MessageAttributes)
	return e, nil
}

func (q *queue) checkContent(m *outgoing) error {
	switch limit := messageBytes.of(q); {
	case m.MessageBody == "":
		return missing("MessageBody")
	case m.size() > limit:
		return invalidParameterValue.errorf("One or more parameters are invalid. Reason: Message must be shorter than %d bytes.", limit)
	case !sqs.IsText(m.MessageBody):
		return awsapi.NotText("The message body")
	}
	return awsapi.CheckAttributes(m.MessageAttributes, sqs.MaxAttributes)
}

func (q *queue) checkOrdering(m *outgoing) error {
	if !q.fifo() && m.DeduplicationID != "" {
		return invalidValue("MessageDeduplicationId", m.DeduplicationID, "The request includes a parameter that is not valid for this queue type.")
	}
	return cmp.Or(q.requireOrdering(m), checkToken("MessageGroupId", m.GroupID), checkToken("MessageDeduplicationId", m.DeduplicationID))
}

// requireOrdering refuses a FIFO message that lacks its group or its deduplication id.
func (q *queue) requireOrdering(m *outgoing) error {
	switch {
	case q.fifo() && m.GroupID == "":
		return missing("MessageGroupId")
	case q.fifo() && m.DeduplicationID == "" && q.note(contentBasedDeduplication) != "true":
		return invalidParameterValue.errorf("The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly")
	}
	return nil
}

// delayOf gives the message's own delay. The broker applies the queue's to one that has none.
func (q *queue) delayOf(m *outgoing) (int, error) {
	if !q.fifo() {
		return intParameter("DelaySeconds", m.DelaySeconds, 0, 0, maxDelaySeconds)
	}
	if m.DelaySeconds != nil && *m.DelaySeconds != 0 {
		return 0, invalidParameterValue.errorf("Value %d for parameter DelaySeconds is invalid. Reason: The request include parameter that is not valid for this queue type.", *m.DelaySeconds)
	}
	return 0, nil
}

func (m *outgoing) trace() (string, error) {
	var trace string
	for name, value := range m.MessageSystemAttributes {
		if name != traceHeader || value.DataType != awsapi.TypeString || len(value.Bytes()) > maxTraceHeaderBytes {
			return "", invalidParameterValue.errorf("The only message system attribute is %s, a String of at most %d bytes.", traceHeader, maxTraceHeaderBytes)
		}
		if err := value.Check(name); err != nil {
			return "", err
		}
		trace = *value.StringValue
	}
	return trace, nil
}
