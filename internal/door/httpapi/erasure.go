package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/erasure"
)

func erasureRoutes(s *Server) {
	handle(s, Route{Method: http.MethodPost, Path: "/v1/erase", ID: "erase",
		Summary: "Remove a key's events for good, from the files too", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *input[client.ErasureRequest]) (client.Erasure, error) {
			r := in.Body
			key, err := keyOf(r.Key, r.KeyBase64)
			if err != nil {
				return client.Erasure{}, err
			}
			// A script whose list came out empty must not erase from every topic.
			if r.Topics != nil && len(r.Topics) == 0 {
				return client.Erasure{}, invalid("topics is empty: name at least one, or leave it out for all")
			}
			return erasure.Begin(ctx, s.operator(c), key, r.Topics, admin.Terms{DryRun: r.DryRun, Expect: r.Expect})
		})
	handle(s, Route{Method: http.MethodGet, Path: "/v1/erasures/{id}", ID: "get-erasure",
		Summary: "See how far an erasure is", Role: auth.View},
		func(ctx context.Context, c *Caller, _ *struct{}) (client.Erasure, error) {
			return erasure.Get(ctx, c.Namespace.whole, c.name)
		})
}
