package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/settings"
	"waybill/internal/base/lists"
)

// resource is the routes of one kind of settings, which are the same for topics, subscriptions and sources.
type resource[Stored settings.Checked[Stored], Shape any] struct {
	settings.Kind[Stored, Shape]
	// getSummary says what a get gives.
	getSummary string
	// show gives what a caller may see, and withWarnings adds those about an edit.
	show         func(*Caller, Stored) (Shape, error)
	withWarnings func(*Shape, []string)

	server *Server
	schema *huma.Schema
}

// addRoutes adds get, put, patch and plan.
func (r *resource[Stored, Shape]) addRoutes(s *Server, path string) {
	r.server, r.schema = s, schemaOf[Shape](s)
	handle(s, Route{Method: http.MethodGet, Path: path, ID: "get-" + r.Noun, Summary: r.getSummary, Role: auth.View}, r.read)
	handle(s, Route{Method: http.MethodPut, Path: path, ID: "put-" + r.Noun, Summary: "Create a " + r.Noun + " or replace its settings", Role: auth.Admin}, r.replace)
	handle(s, Route{Method: http.MethodPatch, Path: path, ID: "patch-" + r.Noun, Summary: "Change a " + r.Noun + " by a JSON merge patch", Role: auth.Admin}, r.patch)
	handle(s, Route{Method: http.MethodPost, Path: path + "/plan", ID: "plan-" + r.Noun, Summary: "Say what a put would change", Role: auth.Admin}, r.plan)
}

func (r *resource[Stored, Shape]) read(ctx context.Context, c *Caller, _ *struct{}) (shape Shape, err error) {
	stored, err := r.Get(ctx, c.Namespace.whole, c.name)
	if err != nil {
		return shape, err
	}
	return r.show(c, stored)
}

func (r *resource[Stored, Shape]) replace(ctx context.Context, c *Caller, in *input[Shape]) (Shape, error) {
	var fields map[string]any
	if err := decodeStrictly(requestBody(ctx), &fields); err != nil {
		return in.Body, err
	}
	return r.edit(ctx, c, r.Replace(in.Body, fields))
}

func (r *resource[Stored, Shape]) patch(ctx context.Context, c *Caller, _ *input[map[string]any]) (shape Shape, err error) {
	var fields map[string]any
	// The first decoding finds a misspelt field even where its value is null.
	if err := cmp.Or(decodeStrictly(requestBody(ctx), new(Shape)), decodeStrictly(requestBody(ctx), &fields)); err != nil {
		return shape, err
	}
	return r.edit(ctx, c, r.Patch(c.name, fields, r.validated))
}

func (r *resource[Stored, Shape]) edit(ctx context.Context, c *Caller, change settings.Change[Stored]) (shape Shape, err error) {
	result, err := r.Edit(ctx, r.server.operator(c), c.name, r.As(c.User, c.name, change))
	if err != nil {
		return shape, err
	}
	if shape, err = r.show(c, result.After); len(result.Warnings) > 0 {
		r.withWarnings(&shape, result.Warnings)
	}
	return shape, err
}

func (r *resource[Stored, Shape]) plan(ctx context.Context, c *Caller, in *input[Shape]) (client.Plan, error) {
	var fields map[string]any
	if err := decodeStrictly(requestBody(ctx), &fields); err != nil {
		return client.Plan{}, err
	}
	result, err := r.Plan(ctx, c.Namespace.whole, c.name, r.As(c.User, c.name, r.Replace(in.Body, fields)))
	if err == nil {
		err = r.Try(ctx, c.Namespace.whole, c.User, &result)
	}
	return result.Plan, err
}

// validated holds a merged patch to the schema that huma holds a put to.
func (r *resource[Stored, Shape]) validated(merged any) (shape Shape, err error) {
	text, err := json.Marshal(merged)
	if err != nil {
		return shape, err
	}
	var plain any
	if err := json.Unmarshal(text, &plain); err != nil {
		return shape, invalid("%v", err)
	}
	var result huma.ValidateResult
	huma.Validate(r.server.api.OpenAPI().Components.Schemas, r.schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, plain, &result)
	if faults := result.Errors[:min(len(result.Errors), maxFaultsShown)]; len(faults) > 0 {
		return shape, invalid("%s", describeFaults(lists.Map(faults, func(err error) *huma.ErrorDetail {
			fault, _ := errors.AsType[*huma.ErrorDetail](err)
			return fault
		})))
	}
	return shape, decodeStrictly(text, &shape)
}
