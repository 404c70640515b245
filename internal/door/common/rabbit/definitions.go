package rabbit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"waybill/internal/admin"
	"waybill/internal/core/route"
	"waybill/internal/door/common/jsoncheck"
)

// Definitions is the topology of one virtual host, in the words of RabbitMQ's export.
type Definitions struct {
	Vhosts    []VhostDefinition    `json:"vhosts,omitzero"`
	Exchanges []ExchangeDefinition `json:"exchanges,omitzero"`
	Queues    []QueueDefinition    `json:"queues,omitzero"`
	Bindings  []BindingDefinition  `json:"bindings,omitzero"`
	Policies  []PolicyDefinition   `json:"policies,omitzero"`
}

// VhostDefinition is an exported virtual host.
type VhostDefinition struct {
	Name     string   `json:"name"`
	Metadata Metadata `json:"metadata"`
}

// QueueDefinition is an exported queue.
type QueueDefinition struct {
	Vhost      string         `json:"vhost,omitempty"`
	Name       string         `json:"name"`
	Type       string         `json:"type,omitempty"`
	Durable    *bool          `json:"durable,omitempty"`
	AutoDelete bool           `json:"auto_delete"`
	Arguments  map[string]any `json:"arguments,omitzero"`
}

// durable is the default of a file written by hand, since the other would lose messages at a restart.
func (q QueueDefinition) durable() bool { return q.Durable == nil || *q.Durable }

// ExchangeDefinition is an exported exchange.
type ExchangeDefinition struct {
	QueueDefinition
	Internal bool `json:"internal"`
}

// BindingDefinition is an exported binding.
type BindingDefinition struct {
	Vhost           string         `json:"vhost,omitempty"`
	Source          string         `json:"source"`
	Destination     string         `json:"destination"`
	DestinationType string         `json:"destination_type"`
	RoutingKey      string         `json:"routing_key"`
	Arguments       map[string]any `json:"arguments,omitzero"`
	// stored is set if it was listed.
	stored route.Binding
}

// The values of DestinationType.
const toQueue, toExchange = "queue", "exchange"

// PolicyDefinition is an exported policy.
type PolicyDefinition struct {
	Vhost      string         `json:"vhost,omitempty"`
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to,omitempty"`
	Priority   int            `json:"priority"`
	Definition map[string]any `json:"definition,omitzero"`
}

// Export is a definitions file, split by virtual host. One that was exported from a single
// virtual host does not name it, and is under "/".
type Export struct {
	Vhosts map[string]*Definitions
	// Empty has the virtual hosts that the file names and puts nothing in.
	Empty map[string]*Definitions
	// Omissions are the parts of the file that are not topology.
	Omissions []admin.Omission
}

type exportFile struct {
	Definitions
	// Metadata is at the top in the export of a single virtual host.
	Metadata *Metadata
	// Of these only the names are read, which keeps password hashes and shovels' URLs out of reports.
	Users            []struct{ Name string }
	Permissions      []struct{ User, Vhost string }
	TopicPermissions []struct{ User, Exchange string } `json:"topic_permissions"`
	Parameters       []struct{ Component, Name string }
}

// maxExportObjects is what the largest file holds, if it is all bindings with the shortest of names.
const maxExportObjects = 1_500_000

// ReadExport reads what "rabbitmqctl export_definitions" or the management API wrote.
func ReadExport(r io.Reader) (*Export, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), admin.MaxImportBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > admin.MaxImportBytes {
		return nil, fmt.Errorf("the limit for a definitions file is %d bytes", admin.MaxImportBytes)
	}
	if !utf8.Valid(text) {
		return nil, errors.New("not RabbitMQ's definitions in JSON: save the file as UTF-8")
	}
	if objects := jsoncheck.Measure(text, maxExportObjects).Objects; objects > maxExportObjects {
		return nil, fmt.Errorf("the definitions have %d JSON objects, and the limit is %d", objects, maxExportObjects)
	}
	var file exportFile
	if err := decodeJSON(text, &file); err != nil {
		return nil, fmt.Errorf("not RabbitMQ's definitions in JSON: %w", withLine(text, err))
	}
	if file.Exchanges == nil && file.Queues == nil && file.Bindings == nil && file.Policies == nil && file.Vhosts == nil {
		return nil, errors.New(`not RabbitMQ's definitions: it has no "exchanges", "queues" or "bindings"`)
	}
	export := &Export{Vhosts: file.byVhost(), Empty: map[string]*Definitions{}, Omissions: file.omissions()}
	if file.Metadata != nil {
		file.Vhosts = append(file.Vhosts, VhostDefinition{"/", *file.Metadata})
	}
	for _, vhost := range file.Vhosts {
		name := cmp.Or(vhost.Name, "/")
		if defs := export.Vhosts[name]; defs != nil {
			defs.Vhosts = []VhostDefinition{vhost}
		} else {
			export.Empty[name] = &Definitions{Vhosts: []VhostDefinition{vhost}}
		}
	}
	return export, nil
}

// SetsDefaultQueueType reports whether the definitions change what a declaration with no type means.
func (d *Definitions) SetsDefaultQueueType() bool {
	return len(d.Vhosts) > 0 && (d.Vhosts[0].Metadata.DefaultQueueType == quorum || d.Vhosts[0].Metadata.DefaultQueueType == stream)
}

// OmitEmpty is for an import that passes over the empty virtual hosts. It notes those that matter.
func (e *Export) OmitEmpty() {
	for _, name := range slices.Sorted(maps.Keys(e.Empty)) {
		if e.Empty[name].SetsDefaultQueueType() {
			e.Omissions = append(e.Omissions, admin.Omission{Kind: "default queue type", Name: name, Reason: "that virtual host is empty, and was not imported"})
		}
	}
}

func withLine(text []byte, err error) error {
	var offset int64
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset
	} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset = mismatch.Offset
		err = fmt.Errorf("%s cannot be this %s", cmp.Or(mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:], "the file"), mismatch.Value)
	}
	return fmt.Errorf("line %d: %w", 1+bytes.Count(text[:offset], []byte("\n")), err)
}

func (f *exportFile) byVhost() map[string]*Definitions {
	vhosts := map[string]*Definitions{}
	of := func(vhost string) *Definitions {
		vhost = cmp.Or(vhost, "/")
		if vhosts[vhost] == nil {
			vhosts[vhost] = &Definitions{}
		}
		return vhosts[vhost]
	}
	for _, e := range f.Exchanges {
		of(e.Vhost).Exchanges = append(of(e.Vhost).Exchanges, e)
	}
	for _, q := range f.Queues {
		of(q.Vhost).Queues = append(of(q.Vhost).Queues, q)
	}
	for _, b := range f.Bindings {
		of(b.Vhost).Bindings = append(of(b.Vhost).Bindings, b)
	}
	for _, p := range f.Policies {
		of(p.Vhost).Policies = append(of(p.Vhost).Policies, p)
	}
	return vhosts
}

func (f *exportFile) omissions() (omitted []admin.Omission) {
	for _, u := range f.Users {
		omitted = append(omitted, admin.Omission{Kind: "user", Name: u.Name, Reason: `make it with "waybill user create", or post the file to /api/definitions as a user`})
	}
	for _, p := range f.Permissions {
		omitted = append(omitted, admin.Omission{Kind: "permission", Name: p.User + " in " + p.Vhost, Reason: "give the user a namespace and roles"})
	}
	for _, p := range f.TopicPermissions {
		omitted = append(omitted, admin.Omission{Kind: "topic permission", Name: p.User + " on " + p.Exchange, Reason: "roles cover a whole namespace"})
	}
	for _, p := range f.Parameters {
		omitted = append(omitted, admin.Omission{Kind: p.Component, Name: p.Name, Reason: "runtime parameters are not supported"})
	}
	return omitted
}
