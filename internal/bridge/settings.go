// Package bridge brings messages in from other people's brokers and databases. It stores the
// sources, keeps a reader running for each, and publishes what they read. A package for each
// kind, below this one, speaks the protocol, and also makes that kind a destination of push.
package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/protocol/remote"
)

// Source is something to read, and the topic to publish it to. Exactly one kind is set.
type Source struct {
	Name   string `json:"name,omitempty"`
	Topic  string `json:"topic"`
	Paused bool   `json:"paused,omitempty"`
	// MaxLag, if set, is how many messages may wait upstream before an alert.
	MaxLag int64 `json:"max_lag,omitempty"`

	Kafka    *KafkaSource    `json:"kafka,omitempty"`
	RabbitMQ *RabbitMQSource `json:"rabbitmq,omitempty"`
	SQS      *SQSSource      `json:"sqs,omitempty"`
	Outbox   *remote.Outbox  `json:"outbox,omitempty"`

	CreatedAt time.Time `json:"created_at,omitzero"`
}

func (s *Source) kinds() (set []remote.Remote) {
	if s.Kafka != nil {
		set = append(set, s.Kafka)
	}
	if s.RabbitMQ != nil {
		set = append(set, s.RabbitMQ)
	}
	if s.SQS != nil {
		set = append(set, s.SQS)
	}
	if s.Outbox != nil {
		set = append(set, s.Outbox)
	}
	return set
}

// Upstream is the kind that is set. It is nil only for a source that is not valid.
func (s *Source) Upstream() remote.Remote {
	if set := s.kinds(); len(set) == 1 {
		return set[0]
	}
	return nil
}

// Preflight gives the error that a put would, but for a missing topic, which may yet be made.
func (s Source) Preflight(Source, bool) error {
	if err := cmp.Or(catalog.ValidateName("source", s.Name), catalog.ValidateName("source's topic", s.Topic)); err != nil {
		return err
	}
	upstream := s.Upstream()
	switch {
	case upstream == nil:
		return fmt.Errorf("%w: a source needs exactly one of kafka, rabbitmq, sqs and outbox", errs.ErrInvalid)
	case s.MaxLag < 0:
		return fmt.Errorf("%w: max_lag cannot be negative", errs.ErrInvalid)
	}
	if err := upstream.Validate(); err != nil {
		return fmt.Errorf("%w: %s.%w", errs.ErrInvalid, upstream.Kind(), err)
	}
	return nil
}

// KafkaSource is a topic that is read through a consumer group.
type KafkaSource struct {
	remote.Kafka
	// Group is waybill.NAMESPACE.SOURCE if empty.
	Group string `json:"group,omitempty"`
	// Start is where a group with no offsets begins: earliest if empty.
	Start string `json:"start,omitempty"`
}

// Validate implements remote.Remote.
func (k *KafkaSource) Validate() error {
	if k.Start != "" && k.Start != "earliest" && k.Start != "latest" {
		return errors.New("start must be earliest or latest")
	}
	if len(k.Group) > catalog.MaxNameBytes {
		return fmt.Errorf("group has %d bytes, and the limit is %d", len(k.Group), catalog.MaxNameBytes)
	}
	return cmp.Or(k.Kafka.Validate(), remote.CheckText("group", k.Group))
}

// KafkaGroup is the consumer group of a Kafka source.
func (s *Source) KafkaGroup(namespace string) string {
	return cmp.Or(s.Kafka.Group, "waybill."+namespace+"."+s.Name)
}

// The parts of an AMQP message that an id or a key can be taken from. FromHeader is a prefix.
const (
	FromMessageID     = "message_id"
	FromCorrelationID = "correlation_id"
	FromRoutingKey    = "routing_key"
	FromHeader        = "header:"
)

// The default and the bound of RabbitMQSource.Prefetch.
const (
	DefaultPrefetch = 1000
	MaxPrefetch     = 65535
)

// RabbitMQSource is a queue.
type RabbitMQSource struct {
	remote.RabbitMQ
	Queue string `json:"queue"`
	// IDFrom is where the dedup key is; with none there is no dedup key.
	IDFrom string `json:"id_from,omitempty"`
	// KeyFrom is where the key is: the header waybill-key if empty.
	KeyFrom  string `json:"key_from,omitempty"`
	Prefetch int    `json:"prefetch,omitempty"`
}

func (r *RabbitMQSource) String() string {
	return fmt.Sprintf("RabbitMQ queue %s at %s", r.Queue, &r.RabbitMQ)
}

// Validate implements remote.Remote.
func (r *RabbitMQSource) Validate() error {
	if r.Prefetch < 0 || r.Prefetch > MaxPrefetch {
		return fmt.Errorf("prefetch must be from 1 to %d", MaxPrefetch)
	}
	return cmp.Or(
		r.RabbitMQ.Validate(), remote.Require("queue", r.Queue), remote.CheckAMQPName("queue", r.Queue),
		checkPart("id_from", r.IDFrom, FromMessageID, FromCorrelationID),
		checkPart("key_from", r.KeyFrom, FromRoutingKey, FromMessageID, FromCorrelationID),
	)
}

// MaxSQSConcurrency bounds SQSSource.Concurrency.
const MaxSQSConcurrency = 64

// SQSSource is a queue.
type SQSSource struct {
	remote.SQS
	Concurrency int `json:"concurrency,omitempty"`
}

// Receivers is how many batches are moved at a time. With more than one, a FIFO queue's order
// rests on its giving out nothing of a group while some of it is out. SQS promises that, and not
// all its imitations keep to it.
func (s *SQSSource) Receivers() int {
	if s.FIFO() {
		return cmp.Or(s.Concurrency, 1)
	}
	return cmp.Or(s.Concurrency, 4)
}

// Validate implements remote.Remote.
func (s *SQSSource) Validate() error {
	if s.Concurrency < 0 || s.Concurrency > MaxSQSConcurrency {
		return fmt.Errorf("concurrency must be from 1 to %d", MaxSQSConcurrency)
	}
	return s.SQS.Validate()
}

func checkPart(field, part string, properties ...string) error {
	if header, ok := strings.CutPrefix(part, FromHeader); ok && header != "" {
		return remote.CheckAMQPName(field, header)
	}
	if part != "" && !slices.Contains(properties, part) {
		return fmt.Errorf("%s must be %s or header:NAME", field, strings.Join(properties, ", "))
	}
	return nil
}
