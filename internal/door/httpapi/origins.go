package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
)

func originRoutes(s *Server) {
	handle(s, Route{
		Method: http.MethodGet, Path: "/v1/origins", ID: "list-origins", Summary: "List the servers that this one was restored or copied from",
		Role: auth.View, Scope: WholeServer,
	}, func(context.Context, *Caller, *struct{}) (client.OriginList, error) {
		return client.OriginList{Origins: s.config.Origins.List()}, nil
	})
	handle(s, Route{
		Method: http.MethodPost, Path: "/v1/origins/{id}/replace", ID: "replace-origin", Summary: "Say that an origin is gone for good, so that its objects are deleted",
		Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, _ *struct{}) (client.Origin, error) {
		return s.config.Origins.Replace(ctx, c.name, c.User.Name, audit.ViaAPI)
	})
}
