package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/buffers"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/protocol/wire"
)

// Route is one line of the route table, from which access is enforced, documented and tested.
type Route struct {
	// Path has at most one wildcard, such as {topic}.
	Method, Path string
	// ID and Summary are for the OpenAPI document.
	ID, Summary string
	// Role is a set, of which a caller needs one.
	Role  auth.Role
	Scope Scope
	// carriesBody makes room in the request for an event's body.
	carriesBody bool
	// opening comes from openings, when the route is mounted.
	opening opening
}

// Scope is what a route concerns.
type Scope int

const (
	// InNamespace routes get the caller's namespace, opened.
	InNamespace Scope = iota
	// AcrossNamespaces routes open none, and must show only what the caller may see.
	AcrossNamespaces
	// WholeServer routes open none, and are for users of all namespaces alone.
	WholeServer
)

// Routes returns the route table.
func (s *Server) Routes() []Route { return slices.Clone(s.routes) }

// Caller is an admitted request's user and namespace, and the name that it is about.
type Caller struct {
	User *auth.User
	// Namespace is nil on a route whose Scope is not InNamespace. It may be a stand-in: see Guard.Change.
	Namespace *namespace
	// requested is the namespace that the request names, or else the user's own. It is set where Namespace is not.
	requested string
	// name is what stood for the wildcard in the route's path.
	name string
	// share is what the request holds of the budget for buffers, until its reply is built.
	share buffers.Share
	reply reply
	// listed is the client among those who are connected.
	listed *connections.Connection
}

// input is that of a route that has a body and no query.
type input[Body any] struct{ Body Body }

// rawHandler serves an admitted request. It returns an error only before it has written anything.
type rawHandler func(w http.ResponseWriter, r *http.Request, c *Caller) error

// handle adds a JSON route. In is a huma input: a struct with query tags and perhaps a
// Body. Out is the answer's body, or noContent.
func handle[In, Out any](s *Server, route Route, serve func(ctx context.Context, c *Caller, in *In) (Out, error)) {
	handleEither(s, route, nil, serve)
}

// noContent, as a route's Out, makes its answer a 204.
type noContent struct{}

// handleEither is handle for a route that also speaks the binary encoding, which huma never sees.
func handleEither[In, Out any](s *Server, route Route, binary rawHandler, serve func(context.Context, *Caller, *In) (Out, error)) {
	run := func(ctx context.Context, in *In) (out Out, err error) {
		x := ctx.Value(exchangeKey{}).(*exchange)
		// The body is parsed by now, and what it asks for may take long.
		x.caller.share.Release()
		err = s.change(ctx, x.caller, func() (err error) {
			out, err = serve(ctx, x.caller, in)
			return err
		})
		if err != nil {
			return out, httpguard.ProblemOf(x.w.Header(), s.explain(ctx, route, err))
		}
		return out, nil
	}
	op := s.operation(route)
	op.Metadata = map[string]any{"route": route, "binary": binary}
	if _, empty := any(*new(Out)).(noContent); empty {
		huma.Register(s.api, op, func(ctx context.Context, in *In) (*struct{}, error) {
			_, err := run(ctx, in)
			return nil, err
		})
		return
	}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*struct{ Body Out }, error) {
		out, err := run(ctx, in)
		return &struct{ Body Out }{out}, err
	})
}

// handleRaw adds a route that reads and writes for itself. The caller may add to the operation
// that documents it.
func handleRaw(s *Server, route Route, serve rawHandler) *huma.Operation {
	s.mount(route, serve)
	return s.document(route)
}

// exchange is what a huma handler needs of the request that huma hides.
type exchange struct {
	caller *Caller
	w      http.ResponseWriter
	body   []byte
}

type exchangeKey struct{}

// requestBody is the JSON of the request that a handler of handle is serving.
func requestBody(ctx context.Context) []byte { return ctx.Value(exchangeKey{}).(*exchange).body }

// adapter mounts huma's handlers behind the guard, so that nothing is parsed for a stranger.
type adapter struct{ *Server }

func (a adapter) Handle(op *huma.Operation, serve func(huma.Context)) {
	binary, _ := op.Metadata["binary"].(rawHandler)
	a.mount(op.Metadata["route"].(Route), func(w http.ResponseWriter, r *http.Request, c *Caller) error {
		if binary != nil && (sendsBinary(r) || acceptsBinary(r)) {
			return binary(w, r, c)
		}
		// huma would drop a parameter that it cannot parse, and with it a filter.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			return refuse(http.StatusBadRequest, "the query is malformed: %v", err)
		}
		x := &exchange{caller: c, w: w}
		r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
		if op.RequestBody != nil {
			var err error
			if x.body, err = c.readJSON(w, r, op.Metadata["route"].(Route).jsonLimit()); err != nil {
				return err
			}
			// "curl -d" calls JSON a form. Cross-site forms are the guard's to stop.
			r.Body, r.Header = io.NopCloser(bytes.NewReader(x.body)), r.Header.Clone()
			r.Header.Set("Content-Type", "application/json")
		}
		serve(humago.NewContext(op, r, w))
		return nil
	})
}

func (r Route) jsonLimit() int {
	if r.carriesBody {
		return maxBatchBytes
	}
	return maxJSONBytes
}

// wildcard is empty for a path that has none.
func (r Route) wildcard() string {
	_, rest, _ := strings.Cut(r.Path, "{")
	name, _, _ := strings.Cut(rest, "}")
	return name
}

func (s *Server) mount(route Route, serve rawHandler) {
	if route.Role == 0 {
		panic(fmt.Sprintf("%s %s has no role", route.Method, route.Path))
	}
	route.opening = openings[route.ID]
	s.routes = append(s.routes, route)
	parameter, kind := route.wildcard(), route.kind()
	s.mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// Also for a refused request, whose body net/http reads to reuse the connection.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout))
		}
		name, _ := url.PathUnescape(r.PathValue(parameter)) // It came from EscapedPath.
		caller, err := s.admit(r, route)
		if err == nil && route.opening == byName {
			err = caller.User.Check(route.Role, kind, name)
		}
		if err == nil {
			caller.name = name
			if route.Role&(auth.View|auth.Admin) != 0 {
				caller.narrow()
			}
			caller.share, caller.reply = s.config.Buffers.Share(), reply{ResponseWriter: w, budget: s.config.Buffers}
			defer caller.reply.send()
			defer caller.share.Release()
			w = &caller.reply
			err = serve(w, r, caller)
		}
		if err != nil {
			httpguard.WriteError(w, s.explain(r.Context(), route, err))
		}
	})
}

func (s *Server) admit(r *http.Request, route Route) (*Caller, error) {
	user, name, err := s.guardOf(route).Identify(r, route.Role, "")
	if err != nil {
		return nil, err
	}
	if route.Scope == InNamespace {
		ns, err := s.config.Directory.Peek(r.Context(), name)
		if err != nil {
			return nil, err
		}
		return &Caller{User: user, Namespace: partsOf(ns), listed: connections.Admitted(r, user.Name, name)}, nil
	}
	if route.Scope == WholeServer && user.Namespace != auth.AllNamespaces {
		return nil, fmt.Errorf("%w: this concerns every namespace, and user %q has only one", auth.ErrForbidden, user.Name)
	}
	return &Caller{User: user, requested: name}, nil
}

// explain gives the reason why a context ended, and logs what is the server's own fault.
func (s *Server) explain(ctx context.Context, route Route, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return context.Cause(ctx)
	}
	if httpguard.StatusOf(err) == http.StatusInternalServerError {
		s.logger.Error("request failed", "method", route.Method, "route", route.Path, "error", err)
	}
	return err
}

func sendsBinary(r *http.Request) bool   { return mediaType(r) == wire.MediaType }
func acceptsBinary(r *http.Request) bool { return r.Header.Get("Accept") == wire.MediaType }
