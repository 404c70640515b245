package bridge

import (
	"context"
	"strings"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
)

// Checkpoint is how far a reader has got in one part of a log. It commits with the events, so it
// does the work of a dedup key for each of them, in one row and with no window.
type Checkpoint struct {
	Part  string
	Value []byte
}

// checkpointScope leaves out the source's name: two sources that share a group hand partitions to
// each other, and their checkpoints must go along.
func (s *Source) checkpointScope(namespace string) string {
	if s.Kafka == nil {
		return ""
	}
	return s.Topic + "\x00" + s.KafkaGroup(namespace) + "\x00" + s.Kafka.Topic + "\x00"
}

// Checkpoint returns the value last stored for a part, or nil.
func (k *Sink) Checkpoint(ctx context.Context, part string) ([]byte, error) {
	return k.documents.Get(ctx, checkpointKind, k.source.checkpointScope(k.ns.Name())+part)
}

// SetCheckpoints stores some with no events.
func (k *Sink) SetCheckpoints(ctx context.Context, checkpoints []Checkpoint) error {
	return k.documents.Put(ctx, k.checkpointDocuments(checkpoints)...)
}

func (k *Sink) checkpointDocuments(checkpoints []Checkpoint) []documents.Document {
	scope := k.source.checkpointScope(k.ns.Name())
	return lists.Map(checkpoints, func(c Checkpoint) documents.Document {
		return documents.Document{Kind: checkpointKind, Name: scope + c.Part, Value: c.Value}
	})
}

// unneededCheckpoints lists, as deletions, those that no source needs once the named one has moved
// to a scope. A source that is being deleted moves to none.
func (s *Sources) unneededCheckpoints(ctx context.Context, ns *broker.Namespace, name, newScope string) (unneeded []documents.Document, _ error) {
	all, err := s.List(ctx, ns)
	if err != nil {
		return nil, err
	}
	needed := map[string]bool{newScope: true}
	for _, source := range all {
		if source.Name != name {
			needed[source.checkpointScope(ns.Name())] = true
		}
	}
	docs, err := ns.Documents.List(ctx, documents.Query{Kind: checkpointKind})
	for _, doc := range docs {
		if scope := doc.Name[:strings.LastIndexByte(doc.Name, 0)+1]; !needed[scope] {
			unneeded = append(unneeded, documents.Document{Kind: doc.Kind, Name: doc.Name})
		}
	}
	return unneeded, err
}
