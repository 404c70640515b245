package rabbitapi

import (
	"maps"

	"waybill/internal/access/connections"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/rabbit"
)

// queueContext is what the queues of one answer share.
type queueContext struct {
	policies  policyIndex
	consumers map[string][]connections.Consumer
	node      string
}

func (c *call) queueContext() (queueContext, error) {
	shared := queueContext{consumers: map[string][]connections.Consumer{}, node: c.nodeName()}
	for _, client := range c.clients() {
		for _, ch := range client.Channels() {
			for _, k := range ch.Consumers {
				shared.consumers[k.Queue] = append(shared.consumers[k.Queue], k)
			}
		}
	}
	var err error
	shared.policies, err = c.policyIndex()
	return shared, err
}

// measure gives a queue's figures. Of a stream only the length is known, since reading it leaves no record.
func (c *call) measure(q *rabbit.Queue) (measured object, consumers int, err error) {
	if q.IsStream {
		depth, err := c.vhost.Depth(q)
		return object{"messages": depth.Ready, "messages_ready": depth.Ready, "messages_unacknowledged": 0}, 0, err
	}
	stats, err := c.ns.Subscriptions.Stats(q.Name)
	before, span := c.baseline(q)
	return figures(countsOf(&stats), before, span), stats.Consumers, err
}

func (c *call) describeQueue(q *rabbit.Queue, shared queueContext) (object, error) {
	item, consumers, err := c.measure(q)
	if err != nil {
		return nil, err
	}
	if q.IsStream {
		consumers = len(shared.consumers[q.Name])
	}
	maps.Copy(item, object{
		"name": q.Name, "vhost": c.vhost.Name, "type": q.Type(), "durable": q.Durable(), "auto_delete": q.AutoDelete, "exclusive": q.Owner != "",
		"arguments": q.Arguments(), "node": shared.node, "state": "running", "consumers": consumers,
		"effective_policy_definition": object{},
	})
	if policy, applied := shared.policies[q.PolicyName()]; applied {
		item["policy"], item["effective_policy_definition"] = policy.Name, policy.Definition
	}
	for _, k := range shared.consumers[q.Name] {
		if k.Exclusive {
			item["exclusive_consumer_tag"] = k.Tag
		} else if k.SingleActive && !k.Waiting {
			item["single_active_consumer_tag"] = k.Tag
		}
	}
	return item, nil
}

func queues(c *call) ([]object, error) {
	all, err := c.vhost.Queues()
	if err != nil {
		return nil, err
	}
	shared, err := c.queueContext()
	if err != nil {
		return nil, err
	}
	if err := c.reserveItems(len(all)); err != nil {
		return nil, err
	}
	items := make([]object, 0, len(all))
	for i := range all {
		// One may have been deleted since it was listed.
		if item, err := c.describeQueue(&all[i], shared); err == nil {
			items = append(items, item)
		} else if rabbit.UnlessNotFound(err) != nil {
			return nil, err
		}
	}
	return items, nil
}

func getQueue(c *call) (any, error) {
	q, err := c.vhost.Queue(c.path["queue"])
	if err != nil {
		return nil, orNotFound(err)
	}
	shared, err := c.queueContext()
	if err != nil {
		return nil, err
	}
	item, err := c.describeQueue(&q, shared)
	if err != nil {
		return nil, orNotFound(err)
	}
	item["consumer_details"] = c.consumers(func(k *connections.Consumer) bool { return k.Queue == q.Name })
	return item, nil
}

func putQueue(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	spec := rabbit.QueueSpec{
		Name: c.path["queue"], Durable: f.flag("durable"), AutoDelete: f.flag("auto_delete"), Arguments: f.table("arguments"),
	}
	if f.err != nil {
		return nil, f.err
	}
	_, created, err := c.vhost.DeclareQueue(c.ctx, spec)
	return stored(created), err
}

func deleteQueue(c *call) (any, error) {
	_, err := c.vhost.DeleteQueue(c.ctx, c.path["queue"], delivery.DeleteGuard{IfUnused: c.flag("if-unused"), IfEmpty: c.flag("if-empty")})
	return done, orNotFound(err)
}

func purgeQueue(c *call) (any, error) {
	_, err := c.vhost.PurgeQueue(c.ctx, c.path["queue"])
	return done, orNotFound(err)
}
