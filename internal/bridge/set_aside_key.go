package bridge

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

// SetAsideWithKey finds every part of the messages with a key that were set aside before a mark.
func SetAsideWithKey(ctx context.Context, ns *broker.Namespace, key []byte, before uint64) (ids []event.ID, _ error) {
	partitions, err := ns.Logs.Partitions(SetAsideTopic)
	if errors.Is(err, errs.ErrNotFound) {
		return nil, nil
	}
	// A first part may be JSON that is cut short. Inside a string these quotes would be escaped.
	field := []byte(`"key_base64":"` + base64.StdEncoding.EncodeToString(key) + `"`)
	digests := map[string]bool{}
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = eachSetAside(ctx, ns, int32(i), partitions[i].Start, partitions[i].End, func(e *event.Event) {
			digest, _, isPart := strings.Cut(e.DedupKey, ":")
			if isPart && (digests[digest] || e.ID.Seq < before && bytes.Contains(e.Body, field)) {
				ids, digests[digest] = append(ids, e.ID), true
			}
		})
	}
	return ids, err
}

func eachSetAside(ctx context.Context, ns *broker.Namespace, partition int32, offset, end int64, visit func(*event.Event)) error {
	const readBytes = 1 << 20
	for offset < end {
		batches, _, err := ns.Logs.Read(ctx, SetAsideTopic, partition, offset, readBytes)
		if len(batches) == 0 {
			return err
		}
		for _, b := range batches {
			events, err := b.EventsFrom(offset)
			if err != nil {
				return err
			}
			for _, e := range events {
				visit(e)
			}
			offset = b.End()
		}
	}
	return nil
}
