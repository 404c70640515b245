package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/namespaces"
	"waybill/internal/core/quota"
)

func namespaceRoutes(s *Server) {
	const path = "/v1/namespaces/{namespace}"
	handle(s, Route{
		Method: http.MethodGet, Path: "/v1/namespaces", ID: "list-namespaces", Summary: "List namespaces, with their quotas and usage",
		Role: auth.View, Scope: AcrossNamespaces,
	}, func(ctx context.Context, c *Caller, in *PageQuery) (client.NamespacePage, error) {
		o, itself := s.overNamespaces(c), func(name string) string { return name }
		names, next, err := showPage(c, o.Names(), *in, itself, func(_ *Caller, name string) (string, error) { return name, nil })
		return client.NamespacePage{Namespaces: o.Describe(ctx, names), Next: next}, err
	})
	handle(s, Route{
		Method: http.MethodGet, Path: path, ID: "get-namespace", Summary: "Get a namespace's quota and usage", Role: auth.View, Scope: AcrossNamespaces,
	}, func(ctx context.Context, c *Caller, _ *struct{}) (client.Namespace, error) {
		return s.overNamespaces(c).Get(ctx, c.name)
	})
	handle(s, Route{
		Method: http.MethodPut, Path: path, ID: "put-namespace", Summary: "Make a namespace, or change its quota", Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, in *input[client.Namespace]) (client.Namespace, error) {
		change, err := quotaChange(ctx, &in.Body)
		if err != nil {
			return client.Namespace{}, err
		}
		return s.overNamespaces(c).Put(ctx, c.name, change)
	})
	handle(s, Route{
		Method: http.MethodPost, Path: path + "/plan", ID: "plan-namespace", Summary: "Say what a put would change", Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, in *input[client.Namespace]) (client.Plan, error) {
		change, err := quotaChange(ctx, &in.Body)
		if err != nil {
			return client.Plan{}, err
		}
		return s.overNamespaces(c).Plan(ctx, c.name, change)
	})
	handle(s, Route{
		Method: http.MethodDelete, Path: path, ID: "delete-namespace", Summary: "Delete a namespace with all that it holds", Role: auth.Admin, Scope: WholeServer,
	}, func(ctx context.Context, c *Caller, in *ExpectQuery) (noContent, error) {
		return noContent{}, s.overNamespaces(c).Delete(ctx, c.name, in.limit())
	})
}

func (s *Server) overNamespaces(c *Caller) namespaces.Operator {
	served := namespaces.Server{Directory: s.config.Directory, Accounts: s.config.Accounts, Connections: s.config.Connections, Logger: s.logger}
	return served.As(c.User, s.config.Users, audit.ViaAPI)
}

// quotaChange reads the body again, because a parsed one cannot tell a null from what was left out.
func quotaChange(ctx context.Context, parsed *client.Namespace) (quota.Amounts, error) {
	// Decoding leaves a pointer alone if its field is left out, and clears it for a null.
	var probe struct{ Quota *client.Quota }
	probe.Quota = new(client.Quota)
	for _, field := range namespaces.Fields(probe.Quota) {
		*field = new(int64)
	}
	if err := json.Unmarshal(requestBody(ctx), &probe); err != nil {
		return nil, invalid("%v", err)
	}
	change := quota.Amounts{}
	for kind, field := range namespaces.Fields(&parsed.Quota) {
		if *field != nil {
			change[kind] = **field
		} else if probe.Quota == nil || *namespaces.Fields(probe.Quota)[kind] == nil {
			change[kind] = 0
		}
	}
	return change, nil
}

// withinQuota refuses a publish before any of it is held in memory or decoded.
func withinQuota(publish rawHandler) rawHandler {
	return func(w http.ResponseWriter, r *http.Request, c *Caller) error {
		err := c.Namespace.whole.Quotas.AdmitPublisher(c.listed)
		if err == nil {
			return publish(w, r, c)
		}
		// Many clients read no answer until they have sent the whole body, and would see only a broken connection.
		if r.Header.Get("Expect") == "" {
			_, _ = io.CopyN(io.Discard, r.Body, maxBatchBytes)
		}
		return err
	}
}

// quotaUses are for those who may see the whole namespace.
func (s *Server) quotaUses(c *Caller) ([]client.QuotaUse, error) {
	if !c.User.Can(auth.View) {
		return nil, nil
	}
	return namespaces.Uses(c.Namespace.whole, s.config.Connections)
}
