package rabbitapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/observe/alert"
)

// maxImportValues is maxValues for a file of definitions.
const maxImportValues = 4 << 20

// vhostFile is the export of one virtual host. Its items do not name that, so it can be imported into another.
type vhostFile struct {
	rabbit.Definitions
	origin
	Name        string   `json:"original_vhost_name"`
	Description string   `json:"description"`
	Metadata    object   `json:"metadata"`
	Parameters  []object `json:"parameters"`
}

// clusterFile is the export of all that the caller may see. Its users have no passwords.
type clusterFile struct {
	rabbit.Definitions
	origin
	Vhosts           []object `json:"vhosts"`
	Users            []object `json:"users"`
	Permissions      []object `json:"permissions"`
	TopicPermissions []object `json:"topic_permissions"`
	Parameters       []object `json:"parameters"`
	GlobalParameters []object `json:"global_parameters"`
}

type origin struct {
	Format          string `json:"rabbitmq_definition_format"`
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	ProductName     string `json:"product_name"`
	ProductVersion  string `json:"product_version"`
}

func (c *call) origin(format string) origin {
	return origin{format, compatibleVersion, compatibleVersion, productName, c.config.Process.Version}
}

func setVhost(defs *rabbit.Definitions, name string) {
	for i := range defs.Exchanges {
		defs.Exchanges[i].Vhost = name
	}
	for i := range defs.Queues {
		defs.Queues[i].Vhost = name
	}
	for i := range defs.Bindings {
		defs.Bindings[i].Vhost = name
	}
	for i := range defs.Policies {
		defs.Policies[i].Vhost = name
	}
}

func (c *call) reserveDefinitions(defs *rabbit.Definitions) error {
	// A definition is about a quarter of an item that has statistics.
	return c.reserveItems((len(defs.Exchanges) + len(defs.Queues) + len(defs.Bindings) + len(defs.Policies)) / 4)
}

func (c *call) vhostFile() (vhostFile, error) {
	defs, err := c.vhost.Export(c.ctx)
	if err != nil {
		return vhostFile{}, err
	}
	metadata := defs.Vhosts[0].Metadata
	defs.Exchanges = slices.DeleteFunc(defs.Exchanges, func(e rabbit.ExchangeDefinition) bool { return e.Name == alert.Topic })
	for i := range defs.Queues {
		// RabbitMQ gives the type only among the arguments.
		defs.Queues[i].Type = ""
	}
	defs.Vhosts, defs.Policies = nil, append([]rabbit.PolicyDefinition{}, defs.Policies...)
	setVhost(defs, "")
	return vhostFile{*defs, c.origin("single_virtual_host"), c.vhost.Name, metadata.Description, describeMetadata(metadata), []object{}}, c.reserveDefinitions(defs)
}

func exportVhost(c *call) (any, error) { return c.vhostFile() }

func exportAll(c *call) (any, error) {
	parts, err := gather(c, "definitions/{vhost}", (*call).vhostFile)
	if err != nil {
		return nil, err
	}
	granted, err := permissions(c)
	if err != nil {
		return nil, err
	}
	all := rabbit.Definitions{
		Exchanges: []rabbit.ExchangeDefinition{}, Queues: []rabbit.QueueDefinition{}, Bindings: []rabbit.BindingDefinition{}, Policies: []rabbit.PolicyDefinition{},
	}
	var vhosts []object
	for _, part := range parts {
		setVhost(&part.Definitions, part.Name)
		vhosts = append(vhosts, object{"name": part.Name, "description": part.Description, "tags": part.Metadata["tags"], "metadata": part.Metadata})
		all.Exchanges, all.Queues = append(all.Exchanges, part.Exchanges...), append(all.Queues, part.Queues...)
		all.Bindings, all.Policies = append(all.Bindings, part.Bindings...), append(all.Policies, part.Policies...)
	}
	return clusterFile{
		Definitions: all, origin: c.origin("cluster"), Vhosts: vhosts,
		Users: sortByName(lists.Map(c.visibleUsers(), exportUser)), Permissions: append([]object{}, granted...),
		TopicPermissions: []object{}, Parameters: []object{}, GlobalParameters: []object{},
	}, c.reserveDefinitions(&all)
}

func (c *call) readDefinitions() ([]byte, error) {
	body, err := c.readBody(admin.MaxImportBytes)
	if err != nil {
		return nil, err
	}
	return definitionsIn(c.request.Header.Get("Content-Type"), body)
}

// definitionsIn takes the file as the body, or as the field "file" of a form.
func definitionsIn(contentType string, body []byte) ([]byte, error) {
	if mediaType, parameters, _ := mime.ParseMediaType(contentType); mediaType == "multipart/form-data" {
		form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
		part, err := form.NextPart()
		for err == nil && part.FormName() != "file" {
			part, err = form.NextPart()
		}
		if err == nil {
			body, err = io.ReadAll(part)
		}
		if err != nil {
			return nil, badRequest(`the form has no whole field named "file"`)
		}
	}
	if _, tooMany := jsoncheck.TooManyValues(body, maxImportValues); tooMany {
		return nil, badRequest("the definitions have more than %d values", maxImportValues)
	}
	return body, nil
}

func describeOmissions(all []admin.Omission) []string {
	return lists.Map(all, func(o admin.Omission) string { return fmt.Sprintf("%s %s: %s", o.Kind, o.Name, o.Reason) })
}

// importVhost declares all that it can, and then fails if any of it was refused.
func importVhost(c *call) (any, error) {
	file, err := c.readDefinitions()
	if err != nil {
		return nil, err
	}
	declare, err := rabbit.ReadImport(file)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	// Declaring it all may take minutes.
	c.share.Release()
	report, err := declare(c.ctx, c.vhost.Operator, c.user)
	if err != nil {
		return nil, err
	}
	c.warn(append(describeOmissions(report.Omitted), report.Warnings...))
	if count := len(report.Refused); count > 0 {
		const maxNamed = 10
		named := describeOmissions(report.Refused[:min(count, maxNamed)])
		return nil, badRequest("%d refused in vhost '%s', and the rest imported: %s", count, c.vhost.Name, strings.Join(named, "; "))
	}
	return done, nil
}

// importAll changes nothing if the file names a virtual host that is beyond the caller. Otherwise a
// failure in one does not stop the others.
func importAll(c *call) (any, error) {
	file, err := c.readDefinitions()
	if err != nil {
		return nil, err
	}
	export, err := rabbit.ReadExport(bytes.NewReader(file))
	if err != nil && c.importsUsers() && hasOnlyUsers(file) {
		return done, c.importUsers(file)
	}
	if err != nil {
		return nil, badRequest("%v", err)
	}
	maps.Copy(export.Vhosts, export.Empty)
	for vhost := range export.Vhosts {
		if _, err := c.user.Resolve(rabbit.NamespaceOf(vhost)); err != nil {
			return nil, err
		}
	}
	c.warn(describeOmissions(lists.Filter(export.Omissions, func(o admin.Omission) bool {
		return !c.importsUsers() || o.Kind != "user" && o.Kind != "permission"
	})))
	var first error
	for _, vhost := range slices.Sorted(maps.Keys(export.Vhosts)) {
		first = cmp.Or(first, c.importInto(url.PathEscape(vhost), export.Vhosts[vhost]))
	}
	// Users go last, since the caller may be among those who lose a right.
	if c.importsUsers() {
		first = cmp.Or(first, c.importUsers(file))
	}
	return done, first
}

func (c *call) importInto(escapedVhost string, defs *rabbit.Definitions) error {
	file, err := json.Marshal(defs)
	if err != nil {
		return err
	}
	err = c.ask(http.MethodPost, "definitions/"+escapedVhost, file, nil)
	if !isNotFound(err) {
		return err
	}
	if err := c.ask(http.MethodPut, "vhosts/"+escapedVhost, nil, nil); err != nil {
		return err
	}
	return c.ask(http.MethodPost, "definitions/"+escapedVhost, file, nil)
}
