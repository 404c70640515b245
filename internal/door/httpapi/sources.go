package httpapi

import (
	"cmp"
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/settings"
	"waybill/internal/bridge"
)

const sourcePath = "/v1/sources/{source}"

func sourceRoutes(s *Server) {
	stored := cmp.Or(s.config.Sources, new(bridge.Sources))
	show := func(c *Caller, source bridge.Source) (client.Source, error) {
		shape := source.Shape(settings.Hidden)
		shape.Name, shape.CreatedAt, shape.Stats = source.Name, source.CreatedAt, sourceStats(source, stored.Status(c.Namespace.whole, source.Name))
		return shape, nil
	}
	sources := resource[bridge.Source, client.Source]{
		Kind: stored.Settings(), getSummary: "Get a source and its health", show: show,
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
			return noContent{}, stored.DeleteAs(ctx, s.operator(c), c.name)
		})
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
