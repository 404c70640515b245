package sns

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"waybill/internal/broker"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/event"
	"waybill/internal/protocol/sqs"
)

const (
	maxSubjectRunes = 100
	// maxAttributes is Waybill's own limit. AWS has none but the message's size.
	maxAttributes = 100
	// maxStructureKeys bounds the JSON of a message that has a text for each protocol.
	maxStructureKeys = 1000
)

// outgoing is a message as a publisher gives it.
type outgoing struct {
	Message           string
	Subject           *string
	MessageStructure  string
	MessageAttributes awsapi.Named[awsapi.AttributeValue]
	GroupID           string `query:"MessageGroupId"`
	DeduplicationID   string `query:"MessageDeduplicationId"`
}

func (m *outgoing) size() int { return len(m.Message) + awsapi.AttributesSize(m.MessageAttributes) }

type publishInput struct {
	topicRef
	TargetARN   string `query:"TargetArn"`
	PhoneNumber string
	outgoing
}

type published struct {
	MessageID      string `xml:"MessageId"`
	SequenceNumber string `xml:",omitempty"`
}

func (c *call) publish(in *publishInput) (*published, error) {
	switch {
	case in.PhoneNumber != "":
		return nil, invalid("PhoneNumber Reason: Waybill does not send SMS")
	case strings.Contains(in.TargetARN, ":endpoint/"):
		return nil, invalid("TargetArn Reason: Waybill does not send mobile push notifications")
	case in.TopicARN == "" && in.TargetARN == "":
		return nil, invalid("TopicArn or TargetArn Reason: no value for required parameter")
	}
	t, err := c.topicAt(cmp.Or(in.TopicARN, in.TargetARN))
	if err != nil {
		return nil, err
	}
	done, err := c.store(t, &in.outgoing)
	if err != nil {
		return nil, err
	}
	return &done[0], nil
}

type batchEntry struct {
	ID string `query:"Id"`
	outgoing
}

type publishBatchInput struct {
	topicRef
	Entries []batchEntry `query:"PublishBatchRequestEntries"`
}

type publishedEntry struct {
	ID string `xml:"Id"`
	published
}

type publishBatchResult struct {
	Successful members[publishedEntry]
	// Failed is always empty, because a batch is one commit.
	Failed struct{}
}

func (c *call) publishBatch(in *publishBatchInput) (*publishBatchResult, error) {
	t, err := c.topicAt(in.TopicARN)
	if err != nil {
		return nil, err
	}
	if err := in.check(t); err != nil {
		return nil, err
	}
	messages := make([]*outgoing, len(in.Entries))
	for i := range in.Entries {
		messages[i] = &in.Entries[i].outgoing
	}
	done, err := c.store(t, messages...)
	result := &publishBatchResult{}
	for i := range done {
		result.Successful.Items = append(result.Successful.Items, publishedEntry{in.Entries[i].ID, done[i]})
	}
	return result, err
}

func (in *publishBatchInput) check(t *topic) error {
	switch {
	case len(in.Entries) == 0:
		return emptyBatch.Errorf("The batch request doesn't contain any entries.")
	case len(in.Entries) > sqs.MaxBatchEntries:
		return tooManyEntries.Errorf("The batch request contains more entries than permissible.")
	}
	total := 0
	for i, entry := range in.Entries {
		if !sqs.IsName(entry.ID) {
			return invalidEntryID.Errorf("The Id of a batch entry has 1 to %d alphanumeric characters, hyphens and underscores.", sqs.MaxNameBytes)
		}
		if slices.ContainsFunc(in.Entries[:i], func(earlier batchEntry) bool { return earlier.ID == entry.ID }) {
			return entryIDsNotDistinct.Errorf("Two or more batch entries in the request have the same Id.")
		}
		total += entry.size()
	}
	if total > t.messageLimit() {
		return batchTooLong.Errorf("The length of all the messages put together is more than the limit.")
	}
	return nil
}

// store publishes all the messages in one commit, or none.
func (c *call) store(t *topic, messages ...*outgoing) ([]published, error) {
	events := make([]event.Event, len(messages))
	for i, m := range messages {
		var err error
		if events[i], err = t.event(m, c.user.Name); err != nil {
			return nil, err
		}
	}
	placements, err := c.ns.Publish(c.ctx, broker.Publication{Topic: t.Name, Events: events})
	done := make([]published, len(placements))
	for i, placed := range placements {
		if done[i].MessageID = placed.ID.String(); t.fifo() {
			done[i].SequenceNumber = awsapi.SequenceNumber(placed.ID)
		}
	}
	return done, err
}

// event checks a message and turns it into an event.
func (t *topic) event(m *outgoing, sender string) (event.Event, error) {
	if err := cmp.Or(t.checkContent(m), t.checkOrdering(m)); err != nil {
		return event.Event{}, err
	}
	body, variants, err := m.texts()
	e := event.Event{Origin: event.SNS, Body: []byte(body)}
	own := awsapi.Properties{Sender: sender, DeduplicationID: m.DeduplicationID, Variants: variants}
	if m.Subject != nil {
		own.Subject = *m.Subject
	}
	if m.GroupID != "" {
		e.Key = []byte(m.GroupID)
	}
	if t.fifo() {
		own.DeduplicationID, e.DedupKey = awsapi.Deduplication(m.DeduplicationID, m.Message, m.GroupID, t.note(throughputScope) == "MessageGroup")
	}
	e.Properties = own.Pack()
	awsapi.SetHeaders(&e, m.MessageAttributes)
	return e, err
}

func (t *topic) checkContent(m *outgoing) error {
	switch subject := m.Subject; {
	case m.Message == "":
		return invalid("Empty message")
	case m.size() > t.messageLimit():
		return invalid("Message too long")
	case !utf8.ValidString(m.Message):
		return invalid("Message Reason: It is not UTF-8")
	case subject != nil && (*subject == "" || utf8.RuneCountInString(*subject) > maxSubjectRunes ||
		!utf8.ValidString(*subject) || strings.ContainsFunc(*subject, unicode.IsControl)):
		return invalid("Subject")
	}
	if refusal, refused := errors.AsType[*awsapi.Error](awsapi.CheckAttributes(m.MessageAttributes, maxAttributes)); refused {
		return invalidParameterValue.Errorf("%s", refusal.Message)
	}
	return nil
}

func (t *topic) checkOrdering(m *outgoing) error {
	const badToken = "%s Reason: It can only include alphanumeric and punctuation characters, 1 to %d in length"
	switch {
	case !t.fifo() && m.DeduplicationID != "":
		return invalid("MessageDeduplicationId Reason: The request includes MessageDeduplicationId parameter that is not valid for this topic type")
	case t.fifo() && m.GroupID == "":
		return invalid("The MessageGroupId parameter is required for FIFO topics")
	case t.fifo() && m.DeduplicationID == "" && t.note(contentBasedDeduplication) != "true":
		return invalid("The topic should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly")
	case m.GroupID != "" && !sqs.IsToken(m.GroupID):
		return invalid(badToken, "MessageGroupId", sqs.MaxTokenBytes)
	case m.DeduplicationID != "" && !sqs.IsToken(m.DeduplicationID):
		return invalid(badToken, "MessageDeduplicationId", sqs.MaxTokenBytes)
	}
	return nil
}

// texts gives the body, and the texts that replace it for some protocols. As in AWS, a value that is no string is passed over.
func (m *outgoing) texts() (body string, variants map[string]string, _ error) {
	switch m.MessageStructure {
	case "":
		return m.Message, nil, nil
	case "json":
	default:
		return "", nil, invalid("MessageStructure Reason: It can only be json")
	}
	var texts map[string]any
	message := []byte(m.Message)
	if _, tooMany := jsoncheck.TooManyValues(message, maxStructureKeys); tooMany || jsoncheck.FromHalfCharacter(message) != nil || json.Unmarshal(message, &texts) != nil {
		return "", nil, invalid("Message Structure - JSON message body failed to parse")
	}
	body, given := texts["default"].(string)
	if !given {
		return "", nil, invalid("Message Structure - No default entry in JSON message body")
	}
	variants = map[string]string{}
	for _, protocol := range []string{"sqs", "http", "https"} {
		if text, _ := texts[protocol].(string); text != "" && text != body {
			variants[protocol] = text
		}
	}
	return body, variants, nil
}
