package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
)

const subscriptionPath = "/v1/subscriptions/{subscription}"

// SubscriptionName is embedded in the input of a subscription's routes.
type SubscriptionName struct {
	Subscription string `path:"subscription"`
}

type subscriptionInput[Body any] struct {
	SubscriptionName
	Body Body
}

type rotation struct {
	Secret string `json:"secret" required:"true" minLength:"1" doc:"The new secret. The present one goes on signing, as previous_secret."`
}

func subscriptionRoutes(s *Server) {
	subscriptions := resource[catalog.Subscription, client.Subscription]{
		server: s, schema: schemaOf[client.Subscription](s),
		put: func(ns *broker.Namespace, ctx context.Context, name string, edit func(*catalog.Subscription, bool) error) (catalog.Subscription, error) {
			return ns.Subscriptions.Put(ctx, name, edit)
		},
		shape: subscriptionShape, apply: applySubscription, show: showSubscription, warn: warnOfSubscription,
		withWarnings: func(s *client.Subscription, warnings []string) { s.Warnings = warnings },
		subject:      func(name string) audit.Action { return audit.Action{Subscription: name} },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/subscriptions", ID: "list-subscriptions", Summary: "List subscriptions", Role: auth.View},
		listSubscriptions)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath, ID: "get-subscription", Summary: "Get a subscription and its stats", Role: auth.View},
		func(_ context.Context, c *Caller, in *SubscriptionName) (client.Subscription, error) {
			sub, err := c.Namespace.Subscriptions.Get(in.Subscription)
			if err != nil {
				return client.Subscription{}, err
			}
			return c.showSubscription(c.Namespace, sub)
		})
	handle(s, Route{Method: http.MethodPut, Path: subscriptionPath, ID: "put-subscription", Summary: "Create a subscription or replace its settings", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *subscriptionInput[client.Subscription]) (client.Subscription, error) {
			return subscriptions.replace(ctx, c, in.Subscription, in.Body)
		})
	handle(s, Route{Method: http.MethodPatch, Path: subscriptionPath, ID: "patch-subscription", Summary: "Change a subscription by a JSON merge patch", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *subscriptionInput[map[string]any]) (client.Subscription, error) {
			return subscriptions.patch(ctx, c, in.Subscription)
		})
	handle(s, Route{Method: http.MethodPost, Path: subscriptionPath + "/plan", ID: "plan-subscription", Summary: "Say what a put would change", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *subscriptionInput[client.Subscription]) (client.Plan, error) {
			return subscriptions.plan(ctx, c, in.Subscription, in.Body)
		})
	handle(s, Route{Method: http.MethodPost, Path: subscriptionPath + "/rotate-secret", ID: "rotate-secret", Summary: "Start signing pushes with a new secret", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *subscriptionInput[rotation]) (client.Subscription, error) {
			return subscriptions.edit(ctx, c, in.Subscription, editRequest{}, func(sub *catalog.Subscription, exists bool) error {
				return rotateSecret(sub, exists, in.Body.Secret)
			})
		})
	handle(s, Route{Method: http.MethodDelete, Path: subscriptionPath, ID: "delete-subscription", Summary: "Delete a subscription and its records", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *struct {
			SubscriptionName
			ExpectQuery
			IfEmpty bool `query:"if_empty" doc:"Refuse while records are waiting."`
		}) (noContent, error) {
			_, err := s.operator(c).DeleteSubscription(ctx, in.Subscription, delivery.DeleteGuard{IfEmpty: in.IfEmpty}, in.limit())
			return noContent{}, err
		})
}

func warnOfSubscription(ns *broker.Namespace, before, after catalog.Subscription, existed bool, req editRequest) []string {
	if !existed {
		return admin.SubscriptionWarnings(ns, after)
	}
	asked := after
	start, _ := req.at("start")
	if text, _ := start.(string); text != "" {
		asked.Start, _ = parsePoint("start", text) // applySubscription has checked it.
	}
	return append(admin.SubscriptionChangeWarnings(before, asked, req.gives), admin.SubscriptionWarnings(ns, after)...)
}

func listSubscriptions(_ context.Context, c *Caller, in *PageQuery) (client.SubscriptionPage, error) {
	all, err := c.Namespace.Subscriptions.List()
	if err != nil {
		return client.SubscriptionPage{}, err
	}
	shown, next, err := showPage(c.Namespace, all, *in, func(s catalog.Subscription) string { return s.Name }, c.showSubscription)
	return client.SubscriptionPage{Subscriptions: shown, Next: next}, err
}

// showSubscription shows less to a caller who is no admin.
func (c *Caller) showSubscription(ns *broker.Namespace, s catalog.Subscription) (client.Subscription, error) {
	shape, err := showSubscription(ns, s)
	if shape.Push != nil && !c.User.Can(auth.Admin) {
		shape.Push.URL = urlForViewers(shape.Push.URL)
	}
	return shape, err
}

func showSubscription(ns *broker.Namespace, s catalog.Subscription) (client.Subscription, error) {
	shape := subscriptionShape(s)
	hideSecrets(shape.Push, s.Push)
	stats, err := ns.Subscriptions.Stats(s.Name)
	shape.Name, shape.CreatedAt, shape.UpdatedAt, shape.Stats = s.Name, s.CreatedAt.UTC(), s.UpdatedAt.UTC(), new(statsShape(stats))
	return shape, err
}
