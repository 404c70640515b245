// Package route matches events against the bindings of one topic.
package route

// Kind is how a topic reads the bindings made to it.
type Kind string

const (
	// Topic matches the event's type against dotted patterns: * is one word, # is any number.
	Topic Kind = "topic"
	// Direct matches the event's type exactly.
	Direct Kind = "direct"
	// Fanout matches every binding.
	Fanout Kind = "fanout"
	// Headers matches the event's headers.
	Headers Kind = "headers"
	// Hash gives each event to one binding, by its key; a pattern is an integer weight.
	Hash Kind = "hash"
)

// Binding asks for the events of a topic that match it.
type Binding struct {
	Topic string `json:"topic"`
	// Pattern, when empty, matches every event, unless Exact is set: then it matches only
	// events with no type.
	Pattern string `json:"pattern,omitempty"`
	Exact   bool   `json:"exact,omitempty"`
	// Headers is for Headers topics. All must match, or one if MatchAny is set.
	Headers  []HeaderMatch `json:"headers,omitempty"`
	MatchAny bool          `json:"match_any,omitempty"`
	// Tag tells apart bindings that match alike. Routing ignores it.
	Tag string `json:"tag,omitempty"`
	// Filter is CEL that an event must also pass. A Table ignores it, and SNS: the catalog runs filters.
	Filter string `json:"filter,omitempty"`
	// SNS is set if the binding is an SNS subscription.
	SNS *SNS `json:"sns,omitempty"`
}

// SNSTag, followed by the subscription's id, is the tag of a binding that has SNS.
const SNSTag = "sns:"

// SNS is what an SNS subscription adds to a binding. It is replaced, never changed in place.
type SNS struct {
	// FilterPolicy is on the body if FilterBody is set, and otherwise on the attributes.
	FilterPolicy string `json:"filter_policy,omitempty"`
	FilterBody   bool   `json:"filter_body,omitempty"`
	// Pending matches nothing, until the subscriber confirms.
	Pending bool `json:"pending,omitempty"`

	// Routing reads none of the rest. TopicARN and QueueARN are as the subscriber gave them.
	TopicARN       string `json:"topic_arn"`
	QueueARN       string `json:"queue_arn,omitempty"`
	Raw            bool   `json:"raw,omitempty"`
	RedrivePolicy  string `json:"redrive_policy,omitempty"`
	DeliveryPolicy string `json:"delivery_policy,omitempty"`
}

// HeaderMatch is a condition on one header.
type HeaderMatch struct {
	Name  string `json:"name"`
	Value []byte `json:"value,omitempty"`
	// Type, if set, must equal the header's type where the header has one.
	Type string `json:"type,omitempty"`
	// Present matches any value.
	Present bool `json:"present,omitempty"`
}
