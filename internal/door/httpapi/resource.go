package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
)

// resource says how the settings that the broker stores, a Stored, relate to their Shape in JSON.
// From that follow its routes, which are the same for topics, subscriptions and sources.
type resource[Stored interface{ Preflight(Stored, bool) error }, Shape any] struct {
	// noun is "topic", and getSummary says what a get gives.
	noun, getSummary string
	// get and put are the broker's, for the name that the caller gave.
	get func(context.Context, *Caller) (Stored, error)
	put func(context.Context, *Caller, func(*Stored, bool) error) (Stored, error)
	// shape gives every setting, secrets included, and nothing that is read-only.
	shape func(Stored) Shape
	// apply replaces the settings.
	apply func(stored *Stored, shape Shape, exists bool, req editRequest) error
	// warn gives the warnings about an edit, and withWarnings puts them into its answer.
	warn         func(ns *broker.Namespace, before, after Stored, existed bool, req editRequest) []string
	withWarnings func(*Shape, []string)
	// show gives what a caller may see.
	show func(*Caller, Stored) (Shape, error)

	server *Server
	schema *huma.Schema
}

// addRoutes adds get, put, patch and plan.
func (r *resource[Stored, Shape]) addRoutes(s *Server, path string) {
	r.server, r.schema = s, schemaOf[Shape](s)
	handle(s, Route{Method: http.MethodGet, Path: path, ID: "get-" + r.noun, Summary: r.getSummary, Role: auth.View}, r.read)
	handle(s, Route{Method: http.MethodPut, Path: path, ID: "put-" + r.noun, Summary: "Create a " + r.noun + " or replace its settings", Role: auth.Admin}, r.replace)
	handle(s, Route{Method: http.MethodPatch, Path: path, ID: "patch-" + r.noun, Summary: "Change a " + r.noun + " by a JSON merge patch", Role: auth.Admin}, r.patch)
	handle(s, Route{Method: http.MethodPost, Path: path + "/plan", ID: "plan-" + r.noun, Summary: "Say what a put would change", Role: auth.Admin}, r.plan)
}

func (r *resource[Stored, Shape]) read(ctx context.Context, c *Caller, _ *struct{}) (shape Shape, err error) {
	stored, err := r.get(ctx, c)
	if err != nil {
		return shape, err
	}
	return r.show(c, stored)
}

func (r *resource[Stored, Shape]) replace(ctx context.Context, c *Caller, in *input[Shape]) (Shape, error) {
	req, err := readEditRequest(ctx)
	if err != nil {
		return in.Body, err
	}
	return r.edit(ctx, c, req, func(stored *Stored, exists bool) error { return r.apply(stored, in.Body, exists, req) })
}

// patch merges under the namespace's lock, so two patches of different fields both take effect.
func (r *resource[Stored, Shape]) patch(ctx context.Context, c *Caller, _ *input[map[string]any]) (shape Shape, err error) {
	req := editRequest{isPatch: true}
	// The first decoding finds a misspelt field even where its value is null.
	if err := cmp.Or(decodeStrictly(requestBody(ctx), new(Shape)), decodeStrictly(requestBody(ctx), &req.fields)); err != nil {
		return shape, err
	}
	return r.edit(ctx, c, req, func(stored *Stored, exists bool) error {
		if !exists {
			return refuse(http.StatusNotFound, "%q not found: a patch changes what exists, and a put creates", c.name)
		}
		merged, err := r.validated(mergePatch(r.tree(*stored), req.fields))
		if err != nil {
			return err
		}
		return r.apply(stored, merged, true, req)
	})
}

// edit records the action only if it changed something, so that applying a topology again and
// again does not push everything else out of the log of actions.
func (r *resource[Stored, Shape]) edit(ctx context.Context, c *Caller, req editRequest, change func(*Stored, bool) error) (shape Shape, err error) {
	var before Stored
	var existed bool
	after, err := r.put(ctx, c, func(stored *Stored, exists bool) error {
		before, existed = *stored, exists
		return change(stored, exists)
	})
	if err != nil {
		return shape, err
	}
	if plan := r.compare(before, after, existed); plan.Action != "none" {
		action := audit.On(audit.Verb(plan.Action), r.noun, c.name)
		action.Detail = strings.Join(plan.Fields, ", ")
		r.server.operator(c).Record(ctx, action)
	}
	shape, err = r.show(c, after)
	if warnings := r.warn(c.Namespace.whole, before, after, existed, req); len(warnings) > 0 {
		r.withWarnings(&shape, warnings)
	}
	return shape, err
}

var errOnlyPlanning = errors.New("only planning")

func (r *resource[Stored, Shape]) plan(ctx context.Context, c *Caller, in *input[Shape]) (plan client.Plan, err error) {
	req, err := readEditRequest(ctx)
	if err != nil {
		return plan, err
	}
	var stored Stored
	var existed bool
	// An edit that fails changes nothing, and sees exactly what a put would start from.
	_, err = r.put(ctx, c, func(current *Stored, exists bool) error {
		stored, existed = *current, exists
		return errOnlyPlanning
	})
	if !errors.Is(err, errOnlyPlanning) {
		return plan, err
	}
	planned := stored
	if err := r.apply(&planned, in.Body, existed, req); err != nil {
		return plan, err
	}
	if err := planned.Preflight(stored, existed); err != nil {
		return plan, err
	}
	plan = r.compare(stored, planned, existed)
	plan.Warnings = r.warn(c.Namespace.whole, stored, planned, existed, req)
	return plan, nil
}

func (r *resource[Stored, Shape]) compare(before, after Stored, existed bool) client.Plan {
	if !existed {
		return client.Plan{Action: "create", Fields: []string{}}
	}
	if fields := differences("", r.tree(before), r.tree(after)); len(fields) > 0 {
		return client.Plan{Action: "update", Fields: fields}
	}
	return client.Plan{Action: "none", Fields: []string{}}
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

// tree is the settings as generic JSON.
func (r *resource[Stored, Shape]) tree(stored Stored) map[string]any {
	return reshape[map[string]any](r.shape(stored))
}

// mergePatch is RFC 7396, except that names match in any letter case, as they do in a put.
func mergePatch(target, patch any) any {
	changes, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	object, _ := target.(map[string]any)
	merged := maps.Clone(object)
	if merged == nil {
		merged = map[string]any{}
	}
	for name, change := range changes {
		var old any
		for existing, value := range object {
			if strings.EqualFold(existing, name) {
				old = value
				delete(merged, existing)
			}
		}
		if change != nil {
			merged[name] = mergePatch(old, change)
		}
	}
	return merged
}

// differences names the fields in which two objects differ.
func differences(prefix string, before, after map[string]any) (fields []string) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old, wasObject := before[name].(map[string]any)
		now, isObject := after[name].(map[string]any)
		if wasObject && isObject {
			fields = append(fields, differences(prefix+name+".", old, now)...)
		} else if !reflect.DeepEqual(before[name], after[name]) {
			fields = append(fields, prefix+name)
		}
	}
	return fields
}
