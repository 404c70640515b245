package httpapi

import (
	"context"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
)

func actionRoutes(s *Server) {
	handle(s, Route{
		Method: http.MethodGet, Path: "/v1/actions", ID: "listActions", Summary: "List what operators did, newest first", Role: auth.View,
	}, s.listActions)
}

type actionQuery struct {
	Subscription string `query:"subscription" doc:"Only the actions on this subscription, which may since have been deleted."`
	PageQuery
}

type actionPage struct {
	Actions []audit.Action `json:"actions"`
	Next    string         `json:"next" doc:"The cursor of the next page; empty after the last."`
}

func (s *Server) listActions(ctx context.Context, c *Caller, in *actionQuery) (page actionPage, err error) {
	q := audit.Query{Subscription: in.Subscription, Cursor: in.Cursor, Limit: in.Limit, Global: s.config.Accounts.Actions(c.User)}
	page.Actions, page.Next, err = c.sight().Actions(ctx, q)
	return page, err
}
