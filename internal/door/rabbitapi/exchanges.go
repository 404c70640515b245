package rabbitapi

import (
	"waybill/internal/admin/scope"
	"waybill/internal/core/topic"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/observe/alert"
)

// defaultExchange stands, in a path, for the exchange that has no name.
const defaultExchange = "amq.default"

func (c *call) exchangeName() string {
	if name := c.path["exchange"]; name != defaultExchange {
		return name
	}
	return ""
}

// inflow is what has been published to one exchange, or to all, since the namespace was loaded.
type inflow struct {
	total     int64
	perSecond float64
}

func (in inflow) plus(published topic.Traffic, rates topic.Rates) inflow {
	return inflow{in.total + published.Events, in.perSecond + rates.Events}
}

// inflows is by exchange. All that is sent straight to queues is the default exchange's.
func (c *call) inflows() (map[string]inflow, error) {
	all, err := c.ns.Logs.AllActivity()
	byExchange := map[string]inflow{}
	for _, a := range scope.Traffic(c.user, all) {
		byExchange[a.Topic] = byExchange[a.Topic].plus(a.Published, a.PerSecond)
	}
	return byExchange, err
}

func (c *call) describeExchange(e *rabbit.Exchange, in inflow) object {
	item := object{
		"name": e.Name, "vhost": c.vhost.Name, "type": e.Type(), "durable": e.Durable(), "auto_delete": e.AutoDelete, "internal": e.Internal,
		"arguments": e.Arguments(),
	}
	if policy := e.PolicyName(); policy != "" {
		item["policy"] = policy
	}
	if in.total > 0 {
		item["message_stats"] = object{"publish_in": in.total, "publish_in_details": details(in.perSecond)}
	}
	return item
}

// listedExchanges leaves out the server's own topic, which a tool that tidies up would try to delete.
func (c *call) listedExchanges() (listed []rabbit.Exchange, err error) {
	all, err := c.vhost.Exchanges(c.ctx)
	for _, e := range all {
		if e.Name != alert.Topic {
			listed = append(listed, e)
		}
	}
	return listed, err
}

func exchanges(c *call) ([]object, error) {
	all, err := c.listedExchanges()
	if err != nil {
		return nil, err
	}
	inflows, err := c.inflows()
	if err != nil {
		return nil, err
	}
	if err := c.reserveItems(len(all)); err != nil {
		return nil, err
	}
	items := make([]object, len(all))
	for i := range all {
		items[i] = c.describeExchange(&all[i], inflows[all[i].Name])
	}
	return items, nil
}

func (c *call) findExchange() (rabbit.Exchange, error) {
	e, err := c.vhost.Exchange(c.ctx, c.exchangeName())
	return e, orNotFound(err)
}

func getExchange(c *call) (any, error) {
	e, err := c.findExchange()
	if err != nil {
		return nil, err
	}
	inflows, err := c.inflows()
	return c.describeExchange(&e, inflows[e.Name]), err
}

func putExchange(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	spec := rabbit.ExchangeSpec{
		Name: c.exchangeName(), Type: "direct", Durable: f.flag("durable"), AutoDelete: f.flag("auto_delete"),
		Internal: f.flag("internal"), Arguments: f.table("arguments"),
	}
	if f.has("type") {
		spec.Type = f.text("type")
	}
	if f.err != nil {
		return nil, f.err
	}
	created, err := c.vhost.DeclareExchange(c.ctx, spec)
	return stored(created), err
}

func deleteExchange(c *call) (any, error) {
	return done, orNotFound(c.vhost.DeleteExchange(c.ctx, c.exchangeName(), c.flag("if-unused")))
}
