package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
)

func archiveRoute(s *Server) {
	handle(s, Route{Method: http.MethodPost, Path: "/v1/archive/write-off", ID: "write-off-object",
		Summary: "Give up an object that the archive has lost", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *input[client.WriteOff]) (client.ObjectLoss, error) {
			if in.Body.Object == "" {
				return client.ObjectLoss{}, invalid("object is missing: give its URL, as the alert does")
			}
			return s.operator(c).WriteOffObject(ctx, in.Body)
		})
}
