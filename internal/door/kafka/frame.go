package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/event"
)

// Limits on a request. Decoded, one takes many times the room of its bytes, so only a produce, whose
// bulk stays undecoded, may be large.
const (
	maxLoginBytes        = 16 << 10
	maxRequestBytes      = 2 << 20
	maxProduceBytes      = 64 << 20
	maxProducePartitions = 1 << 15
)

const firstProduceByID = 13

// readSize takes the length off the front of the next request.
func (c *conn) readSize() (int, error) {
	const sizeAndKey = 6
	head, err := c.in.Peek(sizeAndKey)
	if err != nil {
		return 0, err
	}
	limit := maxRequestBytes
	switch {
	case c.user == nil || c.login.bare:
		limit = maxLoginBytes
	case kmsg.Key(binary.BigEndian.Uint16(head[4:])) == kmsg.Produce:
		limit = maxProduceBytes
	}
	size := int(binary.BigEndian.Uint32(head))
	if size > limit {
		return 0, event.TooLarge("bytes in a request", size, limit)
	}
	_, err = c.in.Discard(4)
	return size, err
}

type header struct {
	correlationID int32
	clientID      string
}

// parseRequest decodes a request of a supported kind and version. It shares no memory with frame,
// but for a produce's batches.
func parseRequest(frame []byte) (header, kmsg.Request, error) {
	in := kbin.Reader{Src: frame}
	key, version := kmsg.Key(in.Int16()), in.Int16()
	h := header{correlationID: in.Int32(), clientID: text(in.NullableString())}
	if !in.Ok() {
		return h, nil, errors.New("a request is too short for its header")
	}
	api, known := apis[key]
	if !known {
		return h, nil, fmt.Errorf("request %d (%s) is not supported", key, key.Name())
	}
	req := key.Request()
	req.SetVersion(version)
	switch {
	case key == kmsg.ApiVersions && version > api.max:
		return h, req, nil // It is answered, so that the client learns what to ask instead.
	case version < oldestAnswered(key) || version > api.max:
		return h, nil, fmt.Errorf("version %d of %s is not supported", version, key.Name())
	case req.IsFlexible():
		kmsg.SkipTags(&in)
	}

	err := in.Complete()
	if produce, ok := req.(*kmsg.ProduceRequest); ok && err == nil {
		err = readProduce(produce, &in)
	} else if err == nil {
		err = req.ReadFrom(slices.Clone(in.Src))
	}
	if err != nil {
		return h, nil, fmt.Errorf("malformed %s: %w", key.Name(), err)
	}
	return h, req, nil
}

// readProduce stands in for kmsg's decoder, which would make room for as many partitions as a
// frame of this size can declare: millions.
func readProduce(req *kmsg.ProduceRequest, in *kbin.Reader) error {
	nullableString, name, length, records, skipTags := in.NullableString, in.String, in.ArrayLen, in.NullableBytes, func() {}
	if req.IsFlexible() {
		nullableString, name, length, records = in.CompactNullableString, in.CompactString, in.CompactArrayLen, in.CompactNullableBytes
		skipTags = func() { kmsg.SkipTags(in) }
	}
	if req.Version >= firstProduceVersion {
		req.TransactionID = nullableString()
	}
	req.Acks, req.TimeoutMillis = in.Int16(), in.Int32()

	entries := 0
	for range length() {
		var topic kmsg.ProduceRequestTopic
		if req.Version >= firstProduceByID {
			topic.TopicID = in.Uuid()
		} else {
			topic.Topic = name()
		}
		count := int(max(length(), 0))
		if len(topic.Topic) > math.MaxInt16 {
			return event.TooLarge("bytes in a topic's name", len(topic.Topic), math.MaxInt16)
		}
		if entries += max(count, 1); entries > maxProducePartitions {
			return event.TooLarge("partitions in a request", entries, maxProducePartitions)
		}
		topic.Partitions = make([]kmsg.ProduceRequestTopicPartition, count)
		for i := range topic.Partitions {
			topic.Partitions[i].Partition, topic.Partitions[i].Records = in.Int32(), records()
			skipTags()
		}
		skipTags()
		req.Topics = append(req.Topics, topic)
	}
	skipTags()
	return in.Complete()
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// distinct drops repeats from a request's list, so that asking for one large answer many times
// cannot make a small request costly.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := map[K]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		k := key(item)
		repeat := seen[k]
		seen[k] = true
		return repeat
	})
}

// repeats holds the keys that more than one item has.
func repeats[T any, K comparable](items []T, key func(T) K) map[K]bool {
	seen, repeated := map[K]bool{}, map[K]bool{}
	for _, item := range items {
		k := key(item)
		if seen[k] {
			repeated[k] = true
		}
		seen[k] = true
	}
	return repeated
}

func itself[T any](v T) T { return v }
