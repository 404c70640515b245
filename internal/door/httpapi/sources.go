package httpapi

import (
	"cmp"
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/bridge"
	"waybill/internal/broker"
)

const sourcePath = "/v1/sources/{source}"

func sourceRoutes(s *Server) {
	stored := cmp.Or(s.config.Sources, new(bridge.Sources))
	show := func(c *Caller, source bridge.Source) (client.Source, error) {
		shape := sourceShape(source, hidden)
		shape.Name, shape.CreatedAt, shape.Stats = source.Name, source.CreatedAt, sourceStats(source, stored.Status(c.Namespace.whole, source.Name))
		return shape, nil
	}
	sources := resource[bridge.Source, client.Source]{
		noun: "source", getSummary: "Get a source and its health", apply: applySource, show: show,
		get: func(ctx context.Context, c *Caller) (bridge.Source, error) {
			return stored.Get(ctx, c.Namespace.whole, c.name)
		},
		put: func(ctx context.Context, c *Caller, edit func(*bridge.Source, bool) error) (bridge.Source, error) {
			return stored.Put(ctx, c.Namespace.whole, c.name, edit)
		},
		shape: func(source bridge.Source) client.Source { return sourceShape(source, fingerprint) },
		warn: func(_ *broker.Namespace, before, after bridge.Source, _ bool, req editRequest) []string {
			return admin.SourceChangeWarnings(upstreamOf(before), upstreamOf(after), req.gives)
		},
		withWarnings: func(source *client.Source, warnings []string) { source.Warnings = &warnings },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/sources", ID: "list-sources", Summary: "List sources", Role: auth.View},
		func(ctx context.Context, c *Caller, in *PageQuery) (client.SourcePage, error) {
			all, err := stored.List(ctx, c.Namespace.whole)
			if err != nil {
				return client.SourcePage{}, err
			}
			shown, next, err := showPage(c, all, *in, func(source bridge.Source) string { return source.Name }, show)
			return client.SourcePage{Sources: shown, Next: next}, err
		})
	sources.addRoutes(s, sourcePath)
	handle(s, Route{Method: http.MethodDelete, Path: sourcePath, ID: "delete-source", Summary: "Stop a source and delete it", Role: auth.Admin},
		func(ctx context.Context, c *Caller, _ *struct{}) (noContent, error) {
			err := stored.Delete(ctx, c.Namespace.whole, c.name)
			if err == nil {
				s.operator(c).Record(ctx, audit.On(audit.Delete, "source", c.name))
			}
			return noContent{}, err
		})
}

func upstreamOf(source bridge.Source) admin.Upstream {
	if k := source.Kafka; k != nil {
		return admin.Upstream{Remote: &k.Kafka, KafkaGroup: k.Group, KafkaStart: k.Start}
	}
	return admin.Upstream{Remote: source.Upstream()}
}

func sourceShape(source bridge.Source, mask secretMask) client.Source {
	masked := reshape[bridge.Source](source)
	if upstream := masked.Upstream(); upstream != nil {
		mask.apply(upstream)
	}
	shape := reshape[client.Source](masked)
	shape.Name, shape.CreatedAt = "", timeOf(0)
	return shape
}

func applySource(source *bridge.Source, shape client.Source, _ bool, req editRequest) error {
	was := *source
	shape.Name, shape.CreatedAt, shape.Stats = was.Name, was.CreatedAt, nil
	*source = reshape[bridge.Source](shape)
	if upstream := source.Upstream(); upstream != nil {
		return restoreSecrets("", upstream, was.Upstream(), req)
	}
	return nil
}

func sourceStats(source bridge.Source, status bridge.Status) *client.SourceStats {
	stats := &client.SourceStats{
		Upstream: source.Upstream().String(), State: string(status.State), Since: status.Since.UTC(), Lag: status.Lag,
		Published: status.Published, Duplicates: status.Duplicates, SetAside: status.SetAside.Count,
		LastMessageAt: status.LastMessageAt.UTC(), LastError: status.LastError, LastErrorAt: status.LastErrorAt.UTC(),
	}
	if last := status.SetAside; last.Count > 0 {
		stats.LastSetAside = last.Position + ": " + last.Reason
	}
	return stats
}
