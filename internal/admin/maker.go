package admin

import (
	"maps"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/broker/catalog"
)

// declaredNote, after a door's name, is the note that the door leaves on what it makes. It is stored.
const declaredNote = ".declared"

const amqpQueueType = "amqp.x-queue-type"

// MadeBy returns a copy of notes which says that a door is making their topic or subscription.
func MadeBy(door string, notes map[string]string) map[string]string {
	marked := map[string]string{door + declaredNote: "true"}
	maps.Copy(marked, notes)
	return marked
}

func declaredBy(notes map[string]string) string {
	for _, door := range []string{client.AMQP, client.Kafka, client.SQS, client.SNS} {
		if notes[door+declaredNote] != "" {
			return door
		}
	}
	return ""
}

// TopicMaker names the door that made a topic. It is empty for an operator's.
func TopicMaker(t *catalog.Topic) string {
	// The standard exchanges and the streams have no note.
	if strings.HasPrefix(t.Name, "amq.") {
		return client.AMQP
	}
	return declaredBy(t.Notes)
}

// SubscriptionMaker is TopicMaker for a subscription.
func SubscriptionMaker(s *catalog.Subscription) string {
	switch {
	case s.ShareGroup:
		return client.Kafka
	case s.Push != nil && s.Push.SNS != nil:
		return client.SNS
	case s.Notes[amqpQueueType] != "":
		return client.AMQP
	}
	return declaredBy(s.Notes)
}

// TopicDoorSettings names, in order, the settings of a topic that only a door can express.
func TopicDoorSettings(t *catalog.Topic) []string {
	return doorSettings(t.Notes, map[string]bool{
		"kafka.message.timestamp.type":    t.AppendTime,
		"kafka.min.cleanable.dirty.ratio": t.Compaction.DirtyRatio != nil,
		amqpQueueType:                     t.Notes[amqpQueueType] != "",
	})
}

// SubscriptionDoorSettings is TopicDoorSettings for a subscription.
func SubscriptionDoorSettings(s *catalog.Subscription) []string {
	return doorSettings(s.Notes, map[string]bool{"sqs.DelaySeconds": s.Delay != 0, "amqp.exclusive": s.Owner != ""})
}

// bookkeeping is how the notes start that have no effect beyond the API's own settings. A
// subscription with no queue type passes for a classic queue and for a quorum queue.
var bookkeeping = []string{
	amqpQueueType, "amqp.arguments", "amqp.policy", "sns.terms.", "kafka.retention.", "kafka.local.retention.ms", "kafka.cleanup.policy",
}

func doorSettings(notes map[string]string, isSet map[string]bool) (names []string) {
	for note := range notes {
		starts := func(prefix string) bool { return strings.HasPrefix(note, prefix) }
		if _, name, _ := strings.Cut(note, "."); "."+name != declaredNote && !slices.ContainsFunc(bookkeeping, starts) {
			isSet[note] = true
		}
	}
	for name, set := range isSet {
		if set {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
