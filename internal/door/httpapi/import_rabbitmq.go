package httpapi

import (
	"bytes"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"waybill/internal/admin"
	"waybill/internal/auth"
	"waybill/internal/broker"
	"waybill/internal/door/amqp"
)

// ImportReport is the answer to an import.
type ImportReport struct {
	amqp.ImportReport
	Warnings []string `json:"warnings,omitempty" doc:"Settings of what is in place that will not do what they seem to."`
}

func init() {
	addRoutes(func(s *Server) {
		op := handleRaw(s, Route{
			Method: http.MethodPost, Path: "/v1/import/rabbitmq", ID: "import-rabbitmq", Role: auth.Admin,
			Summary: "Declare one virtual host's exchanges, queues and bindings, as RabbitMQ exports them",
		}, s.importRabbitMQ)
		op.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{"application/json": {Schema: &huma.Schema{Type: huma.TypeObject}}}}
		op.Responses["200"].Content = map[string]*huma.MediaType{"application/json": {Schema: schemaOf[ImportReport](s)}}
	})
}

func (s *Server) importRabbitMQ(w http.ResponseWriter, r *http.Request, c *Caller) error {
	body, done, err := s.readUpload(w, r, amqp.MaxDefinitionsBytes)
	if err != nil {
		return err
	}
	defer done()
	if body, err = cleanJSON(body); err != nil {
		return err
	}
	export, err := amqp.ReadExport(bytes.NewReader(body))
	if err != nil {
		return invalid("%v", err)
	}
	if len(export.Vhosts) > 1 {
		return invalid(`the definitions cover %d virtual hosts: send one at a time, or use "waybill import rabbitmq"`, len(export.Vhosts))
	}
	defs := &amqp.Definitions{}
	for _, only := range export.Vhosts {
		defs = only
	}
	report, err := amqp.Import(r.Context(), c.Namespace, c.User, defs)
	if err != nil {
		return err
	}
	report.Omitted = append(report.Omitted, export.Omissions...)
	return writeJSON(w, ImportReport{report, importWarnings(c.Namespace, defs)})
}

// importWarnings passes over what is not in place, which the report lists as refused.
func importWarnings(ns *broker.Namespace, defs *amqp.Definitions) (all []string) {
	add := func(kind, name string, warnings []string) {
		for _, warning := range warnings {
			all = append(all, fmt.Sprintf("%s %s: %s", kind, name, warning))
		}
	}
	for _, exchange := range defs.Exchanges {
		if t, err := ns.Topic(exchange.Name); err == nil {
			add("exchange", t.Name, admin.TopicWarnings(ns, t))
		}
	}
	for _, queue := range defs.Queues {
		if s, err := ns.Subscription(queue.Name); err == nil {
			add("queue", s.Name, admin.SubscriptionWarnings(ns, s))
		}
	}
	return all
}
