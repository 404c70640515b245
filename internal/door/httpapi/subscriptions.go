package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/settings"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
)

const subscriptionPath = "/v1/subscriptions/{subscription}"

type rotation struct {
	Secret string `json:"secret" required:"true" minLength:"1" doc:"The new secret. The present one goes on signing, as previous_secret."`
}

func subscriptionRoutes(s *Server) {
	subscriptions := resource[catalog.Subscription, client.Subscription]{
		Kind: settings.Subscriptions, getSummary: "Get a subscription and its stats", show: showSubscription,
		withWarnings: func(s *client.Subscription, warnings []string) { s.Warnings = warnings },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/subscriptions", ID: "list-subscriptions", Summary: "List subscriptions", Role: auth.View},
		listSubscriptions)
	subscriptions.addRoutes(s, subscriptionPath)
	handle(s, Route{Method: http.MethodPost, Path: subscriptionPath + "/rotate-secret", ID: "rotate-secret", Summary: "Start signing pushes with a new secret", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *input[rotation]) (client.Subscription, error) {
			return subscriptions.edit(ctx, c, settings.Change[catalog.Subscription]{Apply: func(sub *catalog.Subscription, exists bool) error {
				return settings.RotateSecret(sub, exists, in.Body.Secret)
			}})
		})
	handle(s, Route{Method: http.MethodDelete, Path: subscriptionPath, ID: "delete-subscription", Summary: "Delete a subscription and its records", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *struct {
			ExpectQuery
			IfEmpty bool `query:"if_empty" doc:"Refuse while records are waiting."`
		}) (noContent, error) {
			_, err := s.operator(c).DeleteSubscription(ctx, c.name, delivery.DeleteGuard{IfEmpty: in.IfEmpty}, in.limit())
			return noContent{}, err
		})
}

func listSubscriptions(_ context.Context, c *Caller, in *PageQuery) (client.SubscriptionPage, error) {
	all, err := c.Namespace.Subscriptions.List()
	if err != nil {
		return client.SubscriptionPage{}, err
	}
	shown, next, err := showPage(c, all, *in, func(s catalog.Subscription) string { return s.Name }, showSubscription)
	return client.SubscriptionPage{Subscriptions: shown, Next: next}, err
}

// showSubscription shows less to a caller who is no admin.
func showSubscription(c *Caller, s catalog.Subscription) (client.Subscription, error) {
	shape := settings.Subscriptions.Shape(s)
	settings.HideSecrets(shape.Push, s.Push)
	if shape.Push != nil && !c.User.May(auth.Admin, auth.Subscription, s.Name) {
		shape.Push.URL = settings.URLForViewers(shape.Push.URL)
	}
	shape.ShareGroup = s.ShareGroup
	shape.MadeBy, shape.DoorSettings = admin.SubscriptionMaker(&s), admin.SubscriptionDoorSettings(&s)
	stats, err := c.Namespace.Subscriptions.Stats(s.Name)
	shape.Name, shape.CreatedAt, shape.UpdatedAt, shape.Stats = s.Name, s.CreatedAt.UTC(), s.UpdatedAt.UTC(), new(admin.StatsShape(stats))
	return shape, err
}
