package bridge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/event"
)

// SetAsideTopic keeps, whole and until someone changes its retention, each message that a source
// could not publish. The event's key is the source's name, and its body a setAsideMessage.
const SetAsideTopic = "waybill.set-aside"

// setAsidePartBytes is where that JSON is cut into several events, since size is the usual fault.
const setAsidePartBytes = 8 << 20

// Tally counts the messages of one source that were set aside, and describes the last.
type Tally struct {
	Count    int64     `json:"count"`
	At       time.Time `json:"at"`
	Position string    `json:"position"`
	Reason   string    `json:"reason"`
}

type setAsideMessage struct {
	Source      string           `json:"source"`
	Position    string           `json:"position"`
	Reason      string           `json:"reason"`
	DedupKey    string           `json:"dedup_key,omitempty"`
	Key         []byte           `json:"key_base64,omitempty"`
	Type        string           `json:"type,omitempty"`
	Version     string           `json:"version,omitempty"`
	ContentType string           `json:"content_type,omitempty"`
	Headers     []setAsideHeader `json:"headers,omitempty"`
	Body        []byte           `json:"body_base64"`
}

type setAsideHeader struct {
	Name  string `json:"name"`
	Value []byte `json:"value_base64"`
}

// setAside commits the tally and the checkpoints after the last part, so a crash before that
// has the message read again. The parts' dedup keys then keep them from being doubled.
func (k *Sink) setAside(ctx context.Context, m *Message, checkpoints []documents.Document) error {
	k.settingAside.Lock()
	defer k.settingAside.Unlock()
	e := &m.Event
	text, err := json.Marshal(setAsideMessage{
		Source: k.source.Name, Position: m.position(), Reason: m.fault().Error(), DedupKey: e.DedupKey,
		Key: e.Key, Type: e.Type, Version: e.Version, ContentType: e.ContentType, Body: e.Body,
		Headers: lists.Map(e.Headers, func(h event.Header) setAsideHeader { return setAsideHeader{h.Name, h.Value} }),
	})
	if err != nil {
		return err
	}
	digest := sha256.Sum256(text)
	if m.Offset == nil && e.DedupKey == "" {
		// Nothing tells it from an equal message, which must be kept too.
		_, _ = rand.Read(digest[:])
	}
	parts := (len(text) + setAsidePartBytes - 1) / setAsidePartBytes
	repeat := false
	for i := range parts {
		part := fmt.Sprintf("%d/%d", i+1, parts)
		w := newWrite(func() broker.Publication {
			k.ensureSetAsideTopic(ctx)
			return broker.Publication{Topic: SetAsideTopic, Events: []event.Event{{
				Key: []byte(k.source.Name), Type: "set-aside", ContentType: "application/json",
				Headers:  []event.Header{{Name: "part", Value: []byte(part)}},
				Body:     text[i*setAsidePartBytes : min((i+1)*setAsidePartBytes, len(text))],
				DedupKey: fmt.Sprintf("%x:%s", digest, part),
			}}}
		}, nil)
		if err := k.finish(ctx, w); err != nil {
			return err
		}
		repeat = w.placements[0].Duplicate
	}
	return k.tally(ctx, m, repeat, checkpoints)
}

// ensureSetAsideTopic leaves a failure for the publish to find.
func (k *Sink) ensureSetAsideTopic(ctx context.Context) {
	if _, err := k.topics.Get(SetAsideTopic); err == nil {
		return
	}
	_, _ = k.topics.Put(ctx, SetAsideTopic, func(t *catalog.Topic, exists bool) error {
		if !exists {
			t.Retention.Age = catalog.Forever
		}
		return nil
	})
}

func (k *Sink) tally(ctx context.Context, m *Message, repeat bool, checkpoints []documents.Document) error {
	const shown = "%.300s"
	tally := Tally{
		Count: k.Status().SetAside.Count, At: k.ns.Now().UTC(),
		Position: fmt.Sprintf(shown, m.position()), Reason: fmt.Sprintf(shown, m.fault()),
	}
	if !repeat || tally.Count == 0 {
		tally.Count++
	}
	value, err := json.Marshal(tally)
	if err != nil {
		return err
	}
	docs := append(checkpoints, documents.Document{Kind: tallyKind, Name: k.source.Name, Value: value})
	if err := k.keepTrying(ctx, func() error { return k.documents.Put(context.WithoutCancel(ctx), docs...) }); err != nil {
		return err
	}
	k.logger.Warn("a message was set aside", "position", tally.Position, "reason", tally.Reason)
	k.setTally(tally)
	k.Healthy()
	return nil
}

func (k *Sink) loadTally(ctx context.Context) error {
	value, err := k.documents.Get(ctx, tallyKind, k.source.Name)
	if err != nil || value == nil {
		return err
	}
	var tally Tally
	_ = json.Unmarshal(value, &tally) // A lost count is no reason to stop reading.
	k.setTally(tally)
	return nil
}

func (k *Sink) setTally(tally Tally) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.status.SetAside = tally
}
