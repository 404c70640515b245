package rabbitapi

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/base/lists"
	"waybill/internal/door/common/rabbit"
)

// propertiesKey tells apart the bindings between one source and one destination. With no arguments it
// is RabbitMQ's own. With some, only its form is, since that hashes an Erlang term.
func propertiesKey(routingKey string, arguments object) string {
	key := strings.ReplaceAll(url.QueryEscape(routingKey), "~", "%7E")
	if len(arguments) > 0 {
		text, _ := json.Marshal(arguments) // They came from JSON or from a field table.
		digest := sha256.Sum256(text)
		return key + "~" + base64.RawURLEncoding.EncodeToString(digest[:9])
	}
	if key == "" {
		return "~"
	}
	return key
}

// implicitBinding is the one by which the default exchange reaches a queue.
func implicitBinding(queue string) rabbit.BindingDefinition {
	return rabbit.BindingDefinition{Destination: queue, DestinationType: "queue", RoutingKey: queue}
}

func (c *call) describeBinding(b rabbit.BindingDefinition) object {
	if b.Arguments == nil {
		b.Arguments = object{}
	}
	return object{
		"vhost": c.vhost.Name, "source": b.Source, "destination": b.Destination, "destination_type": b.DestinationType,
		"routing_key": b.RoutingKey, "arguments": b.Arguments, "properties_key": propertiesKey(b.RoutingKey, b.Arguments),
	}
}

func (c *call) describeBindings(all []rabbit.BindingDefinition, err error) ([]object, error) {
	if err != nil {
		return nil, err
	}
	if err := c.reserveItems(len(all)); err != nil {
		return nil, err
	}
	items := lists.Map(all, c.describeBinding)
	slices.SortStableFunc(items, func(a, b object) int {
		for _, field := range []string{"source", "destination", "destination_type", "routing_key", "properties_key"} {
			if order := strings.Compare(a[field].(string), b[field].(string)); order != 0 {
				return order
			}
		}
		return 0
	})
	return items, nil
}

func (c *call) allBindings() ([]rabbit.BindingDefinition, error) {
	queues, err := c.vhost.Queues()
	if err != nil {
		return nil, err
	}
	all, err := c.vhost.Bindings()
	for i := range queues {
		all = append(all, implicitBinding(queues[i].Name))
	}
	return all, err
}

func (c *call) bindingsTo(name string, isQueue bool) ([]rabbit.BindingDefinition, error) {
	if name == "" {
		return nil, nil
	}
	all, err := c.vhost.BindingsTo(name, isQueue)
	if _, missing := c.vhost.Queue(name); isQueue && missing == nil {
		all = append(all, implicitBinding(name))
	}
	return all, err
}

func bindings(c *call) ([]object, error) { return c.describeBindings(c.allBindings()) }

func bindingsToQueue(c *call) ([]object, error) {
	if _, err := c.vhost.Queue(c.path["queue"]); err != nil {
		return nil, orNotFound(err)
	}
	return c.describeBindings(c.bindingsTo(c.path["queue"], true))
}

func bindingsToExchange(c *call) ([]object, error) {
	if _, err := c.findExchange(); err != nil {
		return nil, err
	}
	return c.describeBindings(c.bindingsTo(c.exchangeName(), false))
}

func (c *call) fromSource(all []rabbit.BindingDefinition) []rabbit.BindingDefinition {
	return lists.Filter(all, func(b rabbit.BindingDefinition) bool { return b.Source == c.exchangeName() })
}

func bindingsFromExchange(c *call) ([]object, error) {
	if _, err := c.findExchange(); err != nil {
		return nil, err
	}
	all, err := c.allBindings()
	return c.describeBindings(c.fromSource(all), err)
}

func (c *call) destinationIsQueue() (bool, error) {
	if kind := c.path["kind"]; kind != "q" && kind != "e" {
		return false, errNotFound
	}
	return c.path["kind"] == "q", nil
}

// between has none for an end that is missing.
func (c *call) between() ([]rabbit.BindingDefinition, error) {
	isQueue, err := c.destinationIsQueue()
	if err != nil {
		return nil, err
	}
	all, err := c.bindingsTo(c.path["destination"], isQueue)
	return c.fromSource(all), err
}

func bindingsBetween(c *call) ([]object, error) { return c.describeBindings(c.between()) }

// findBinding also takes a key that is escaped in another way, as one written by hand may be.
func (c *call) findBinding() (rabbit.BindingDefinition, error) {
	all, err := c.between()
	if err != nil {
		return rabbit.BindingDefinition{}, err
	}
	wanted := c.path["key"]
	if key, err := url.QueryUnescape(wanted); err == nil && !strings.Contains(wanted, "~") {
		wanted = propertiesKey(key, nil)
	}
	for _, b := range all {
		if propertiesKey(b.RoutingKey, b.Arguments) == wanted {
			return b, nil
		}
	}
	return rabbit.BindingDefinition{}, errNotFound
}

func getBinding(c *call) (any, error) {
	b, err := c.findBinding()
	return c.describeBinding(b), err
}

func deleteBinding(c *call) (any, error) {
	b, err := c.findBinding()
	if err != nil {
		return nil, err
	}
	return done, orNotFound(c.vhost.Unbind(c.ctx, b))
}

func postBinding(c *call) (any, error) {
	isQueue, err := c.destinationIsQueue()
	if err != nil {
		return nil, err
	}
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	spec := rabbit.BindingSpec{
		Source: c.exchangeName(), Destination: c.path["destination"], ToQueue: isQueue, Key: f.shortText("routing_key"), Arguments: f.table("arguments"),
	}
	if f.err != nil {
		return nil, f.err
	}
	if _, err := c.vhost.Bind(c.ctx, spec); err != nil {
		return nil, err
	}
	// Terraform's provider reads the new binding's key from the last segment.
	key := propertiesKey(spec.Key, rabbit.FieldsOf(spec.Arguments))
	c.response.Header().Set("Location", url.PathEscape(spec.Destination)+"/"+url.QueryEscape(key))
	return stored(true), nil
}
