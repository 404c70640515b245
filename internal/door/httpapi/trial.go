package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
)

func testPushRoute(s *Server) {
	handle(s, Route{Method: http.MethodPost, Path: subscriptionPath + "/test-push", ID: "test-push", Summary: "Send one push that has no record", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *input[client.TestEvent]) (client.PushResult, error) {
			sub, err := c.Namespace.Subscriptions.Settings(c.name)
			if err != nil {
				return client.PushResult{}, err
			}
			return s.operator(c).TestPush(ctx, s.config.Push, sub, in.Body)
		})
}
