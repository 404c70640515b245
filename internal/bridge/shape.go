package bridge

import (
	"context"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/settings"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// Settings is how operators plan and make changes to sources.
func (s *Sources) Settings() settings.Kind[Source, client.Source] {
	return settings.Kind[Source, client.Source]{
		Noun: "source", Get: s.Get, Put: s.Put, Apply: applyShape,
		Shape: func(source Source) client.Source { return source.Shape(settings.Fingerprint) },
		Warn: func(_ *broker.Namespace, before, after Source, _ bool, req settings.Request) []string {
			return admin.SourceChangeWarnings(upstreamOf(before), upstreamOf(after), req.Gives)
		},
	}
}

// DeleteAs is Delete as an operator's action, which is recorded.
func (s *Sources) DeleteAs(ctx context.Context, o admin.Operator, name string) error {
	err := s.Delete(ctx, o.Namespace, name)
	if err == nil {
		o.Record(ctx, audit.On(audit.Delete, "source", name))
	}
	return err
}

// PauseAs pauses or resumes a source, as an operator's action.
func (s *Sources) PauseAs(ctx context.Context, o admin.Operator, name string, paused bool) error {
	_, err := s.Put(ctx, o.Namespace, name, func(source *Source, exists bool) error {
		if source.Paused = paused; !exists {
			return errs.NotFound("source", name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	action := audit.On(audit.Resume, "source", name)
	if paused {
		action.Verb = audit.Pause
	}
	o.Record(ctx, action)
	return nil
}

// Shape is the settings as the API has them, without what is read-only.
func (s Source) Shape(mask settings.Mask) client.Source {
	masked := settings.Reshape[Source](s)
	if upstream := masked.Upstream(); upstream != nil {
		mask.Apply(upstream)
	}
	shape := settings.Reshape[client.Source](masked)
	shape.Name, shape.CreatedAt = "", time.Time{}
	return shape
}

func applyShape(source *Source, shape client.Source, _ bool, req settings.Request) error {
	was := *source
	shape.Name, shape.CreatedAt, shape.Stats = was.Name, was.CreatedAt, nil
	*source = settings.Reshape[Source](shape)
	if upstream := source.Upstream(); upstream != nil {
		return settings.RestoreSecrets("", upstream, was.Upstream(), req)
	}
	return nil
}

func upstreamOf(source Source) admin.Upstream {
	if k := source.Kafka; k != nil {
		return admin.Upstream{Remote: &k.Kafka, KafkaGroup: k.Group, KafkaStart: k.Start}
	}
	return admin.Upstream{Remote: source.Upstream()}
}
