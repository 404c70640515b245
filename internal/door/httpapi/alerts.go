package httpapi

import (
	"cmp"
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/observe/alert"
	"waybill/internal/observe/metrics"
)

func alertRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/alerts", ID: "list-alerts",
		Summary: "List the alerts that are firing", Role: auth.View}, listAlerts)
	handleRaw(s, Route{Method: http.MethodGet, Path: "/metrics", ID: "get-metrics",
		Summary: "Get this node's metrics in Prometheus's format", Role: auth.View, Scope: AcrossNamespaces}, s.serveMetrics)
}

func listAlerts(ctx context.Context, c *Caller, _ *struct{}) (client.AlertList, error) {
	firing, err := alert.Firing(ctx, c.Namespace.whole)
	firing = lists.Filter(firing, func(a alert.Alert) bool { return a.VisibleTo(c.User) })
	alerts := lists.Map(firing, func(a alert.Alert) client.Alert {
		return client.Alert{
			Kind: a.Kind, Subscription: a.Subscription, Subject: a.Subject,
			Severity: string(a.Severity), Since: a.Since, Detail: a.Detail,
		}
	})
	return client.AlertList{Alerts: alerts}, err
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request, c *Caller) error {
	cmp.Or(s.config.Metrics, new(metrics.Exporter)).ServeTo(c.User, w, r, s.guard.Visible(c.User))
	return nil
}
