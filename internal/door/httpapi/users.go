package httpapi

import (
	"context"
	"encoding/json"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/accounts"
	"waybill/internal/admin/audit"
)

func userRoutes(s *Server) {
	if s.config.Accounts == nil {
		return
	}
	route := func(method, path, id, summary string) Route {
		return Route{Method: method, Path: "/v1/users" + path, ID: id, Summary: summary, Role: auth.Admin, Scope: AcrossNamespaces}
	}
	handle(s, route(http.MethodGet, "", "list-users", "List the users of the caller's namespaces"), s.listUsers)
	handle(s, route(http.MethodGet, "/{name}", "get-user", "Get a user, without their secret"), s.getUser)
	handle(s, route(http.MethodPut, "/{name}", "put-user", "Create a user or change one; a field that is left out is kept"), s.putUser)
	handle(s, route(http.MethodPost, "/{name}/plan", "plan-user", "Say what a PUT of a user would do"), s.planUser)
	handle(s, route(http.MethodPost, "/{name}/rotate", "rotate-user", "Give a user a new secret, with an overlap"), s.rotateUser)
	handle(s, route(http.MethodDelete, "/{name}", "delete-user", "Delete a user, and end their connections"), s.deleteUser)
}

func (s *Server) accounts(c *Caller) accounts.Operator {
	o := s.config.Accounts.As(c.User, audit.ViaAPI)
	o.Namespace = c.requested
	return o
}

func (s *Server) listUsers(_ context.Context, c *Caller, in *PageQuery) (page client.UserPage, _ error) {
	all, err := s.accounts(c).List()
	if err != nil {
		return page, err
	}
	page.Open = s.config.Users.Open()
	page.Users, page.Next, err = showPage(c, all, *in, func(u client.User) string { return u.Name },
		func(_ *Caller, u client.User) (client.User, error) { return u, nil })
	return page, err
}

func (s *Server) getUser(_ context.Context, c *Caller, _ *struct{}) (client.User, error) {
	return s.accounts(c).Get(c.name)
}

// userIn names a request's user by its path, and finds which rights it leaves out.
func userIn(ctx context.Context, c *Caller, u client.User) (client.User, accounts.Kept, error) {
	if u.Name != "" && u.Name != c.name {
		return u, accounts.Kept{}, invalid("the name in the body differs from the one in the path")
	}
	u.Name = c.name
	var given struct{ Roles, Grants json.RawMessage }
	err := json.Unmarshal(requestBody(ctx), &given)
	return u, accounts.Kept{Roles: given.Roles == nil, Grants: given.Grants == nil}, err
}

func (s *Server) putUser(ctx context.Context, c *Caller, in *input[client.User]) (client.User, error) {
	u, kept, err := userIn(ctx, c, in.Body)
	if err != nil {
		return client.User{}, err
	}
	return s.accounts(c).Put(ctx, u, kept)
}

func (s *Server) planUser(ctx context.Context, c *Caller, in *input[client.User]) (client.Plan, error) {
	u, kept, err := userIn(ctx, c, in.Body)
	if err != nil {
		return client.Plan{}, err
	}
	return s.accounts(c).Plan(ctx, u, kept)
}

func (s *Server) rotateUser(ctx context.Context, c *Caller, in *input[client.UserRotation]) (client.User, error) {
	return s.accounts(c).Rotate(ctx, c.name, in.Body)
}

func (s *Server) deleteUser(ctx context.Context, c *Caller, _ *struct{}) (noContent, error) {
	return noContent{}, s.accounts(c).Delete(ctx, c.name)
}
