package httpapi

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
)

func importRoute(s *Server) {
	if s.config.ReadImport == nil {
		return
	}
	op := handleRaw(s, Route{
		Method: http.MethodPost, Path: "/v1/import/rabbitmq", ID: "import-rabbitmq", Role: auth.Admin,
		Summary: "Declare one virtual host's exchanges, queues, bindings and policies, as RabbitMQ exports them",
	}, s.importRabbitMQ)
	op.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{"application/json": {Schema: &huma.Schema{Type: huma.TypeObject}}}}
	op.Responses["200"].Content = map[string]*huma.MediaType{"application/json": {Schema: schemaOf[admin.ImportReport](s)}}
}

func (s *Server) importRabbitMQ(w http.ResponseWriter, r *http.Request, c *Caller) error {
	body, err := c.readBody(w, r, admin.MaxImportBytes, jsonCost)
	if err != nil {
		return err
	}
	if body, err = cleanJSON(body); err != nil {
		return err
	}
	declare, err := s.config.ReadImport(body)
	if err != nil {
		return invalid("%v", err)
	}
	// Declaring it all may take minutes.
	c.share.Release()
	return s.change(r.Context(), c, func() error {
		report, err := declare(r.Context(), s.operator(c), c.User)
		if err != nil {
			return err
		}
		return writeJSON(w, report)
	})
}
