package httpapi

import (
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/protocol/wire"
)

// These are the shapes that the client's types of the same names marshal to. Exact comes first
// because, of two fields with one Go name, huma documents the first.
type (
	eventShape struct {
		wire.Exact
		client.Event
	}
	storedEventShape struct {
		wire.Exact
		client.StoredEvent
	}
	deliveryShape struct {
		wire.Exact
		client.Delivery
	}
)

func apiConfig() huma.Config {
	schemas := huma.NewMapRegistry("#/components/schemas/", func(t reflect.Type, hint string) string {
		return strings.TrimSuffix(huma.DefaultSchemaNamer(t, hint), "Shape")
	})
	schemas.RegisterTypeAlias(reflect.TypeFor[client.Event](), reflect.TypeFor[eventShape]())
	schemas.RegisterTypeAlias(reflect.TypeFor[client.StoredEvent](), reflect.TypeFor[storedEventShape]())
	schemas.RegisterTypeAlias(reflect.TypeFor[client.Delivery](), reflect.TypeFor[deliveryShape]())
	schemas.RegisterTypeAlias(reflect.TypeFor[client.FoundEvent](), reflect.TypeFor[foundEventShape]())
	config := huma.Config{
		OpenAPI: &huma.OpenAPI{
			Info: &huma.Info{
				Title: "Waybill", Version: "1",
				Description: "Durations are written 30s, 5m or 7d. Names in paths are percent-encoded. " +
					"A server with no users asks for no credentials.",
			},
			Components: &huma.Components{
				Schemas: schemas,
				SecuritySchemes: map[string]*huma.SecurityScheme{
					"bearer": {Type: "http", Scheme: "bearer"},
					"basic":  {Type: "http", Scheme: "basic"},
				},
			},
			Security:       []map[string][]string{{"bearer": {}}, {"basic": {}}, {}},
			OnAddOperation: []huma.AddOpFunc{documentNamespace},
		},
		Formats:                      map[string]huma.Format{"application/json": huma.DefaultJSONFormat, "json": huma.DefaultJSONFormat},
		Transformers:                 []huma.Transformer{explainValidation},
		RejectUnknownQueryParameters: true,
	}
	config.FieldsOptionalByDefault = true
	return config
}

func documentNamespace(_ *huma.OpenAPI, op *huma.Operation) {
	op.Parameters = append(op.Parameters, textParameter("header", wire.NamespaceHeader, "The user's own by default."))
}

func textParameter(in, name, description string) *huma.Param {
	return &huma.Param{Name: name, In: in, Description: description, Required: in == "path", Schema: &huma.Schema{Type: huma.TypeString}}
}

func (s *Server) operation(route Route) huma.Operation {
	collection, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(route.Path, "/v1"), "/"), "/")
	op := huma.Operation{
		Method: route.Method, Path: route.Path, OperationID: route.ID, Summary: route.Summary,
		Description: route.needs(), Tags: []string{collection},
		// The body has been read, within this door's own limits, before huma sees it.
		MaxBodyBytes: -1, BodyReadTimeout: -1,
	}
	if name := route.wildcard(); name != "" {
		op.Parameters = []*huma.Param{textParameter("path", name, "")}
	}
	return op
}

// document describes a route that huma does not serve.
func (s *Server) document(route Route) *huma.Operation {
	op := s.operation(route)
	op.Responses = map[string]*huma.Response{
		"200": {Description: "OK"},
		"default": {Description: "Error", Content: map[string]*huma.MediaType{
			"application/problem+json": {Schema: schemaOf[huma.ErrorModel](s)},
		}},
	}
	s.api.OpenAPI().AddOperation(&op)
	return &op
}

// schemaOf may be called only while routes are being added.
func schemaOf[T any](s *Server) *huma.Schema {
	return s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}

// serveOpenAPI needs no credentials, because the document is the same on every server.
func (s *Server) serveOpenAPI() {
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(s.api.OpenAPI()) })
	s.mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		if body, err := document(); err != nil {
			httpguard.WriteError(w, err)
		} else {
			writeBytes(w, "application/json", body)
		}
	})
}
