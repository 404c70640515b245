package rabbitapi

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"

	"waybill/internal/admin/namespaces"
	"waybill/internal/admin/scope"
	"waybill/internal/broker"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/observe/alert"
)

// totals adds up a virtual host. Its message_stats.publish counts a message once, however many queues it reaches.
func (c *call) totals() (total object, queueCount int, err error) {
	all, err := c.vhost.Queues()
	if err != nil {
		return nil, 0, err
	}
	total = figures(counts{}, counts{}, sampleInterval)
	for i := range all {
		if measured, _, err := c.measure(&all[i]); err == nil {
			addInto(total, measured)
		} else if rabbit.UnlessNotFound(err) != nil {
			return nil, 0, err
		}
	}
	activity, err := c.ns.Logs.AllActivity()
	var published inflow
	for _, a := range scope.Traffic(c.user, activity) {
		if a.Topic != alert.Topic {
			published = published.plus(a.Published, a.PerSecond)
		}
	}
	maps.Copy(total["message_stats"].(object), object{"publish": published.total, "publish_details": details(published.perSecond)})
	return total, len(all), err
}

func describeMetadata(m rabbit.Metadata) object {
	return object{"description": m.Description, "tags": append([]string{}, m.Tags...), "default_queue_type": cmp.Or(m.DefaultQueueType, "classic")}
}

func (c *call) describeVhost() (object, error) {
	metadata, err := c.vhost.Metadata(c.ctx)
	if err != nil {
		return nil, err
	}
	item, _, err := c.totals()
	if err != nil {
		return nil, err
	}
	described := describeMetadata(metadata)
	maps.Copy(item, described)
	maps.Copy(item, object{"name": c.vhost.Name, "metadata": described, "tracing": false, "cluster_state": object{c.nodeName(): "running"}})
	return item, nil
}

func getVhost(c *call) (any, error) { return c.describeVhost() }

func vhosts(c *call) ([]object, error) {
	all, err := gather(c, "vhosts/{vhost}", (*call).describeVhost)
	return sortByName(all), err
}

// putVhost clears what it is not given, as RabbitMQ does.
func putVhost(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	description, tags := f.text("description"), f.words("tags")
	queueType := cmp.Or(f.text("default_queue_type"), f.text("defaultqueuetype"))
	if f.flag("tracing") {
		f.fail("tracing is not supported")
	}
	if f.err != nil {
		return nil, f.err
	}
	err = c.vhost.PutMetadata(c.ctx, func(m *rabbit.Metadata) {
		m.Description, m.Tags, m.DefaultQueueType = description, tags, queueType
	})
	if c.ns.IsStandIn() && (err == nil || errors.Is(err, broker.ErrStandIn)) {
		return stored(c.lacks(c.ns)), c.makeVhost()
	}
	return done, err
}

// makeVhost makes the namespace, which may go to any node, and repeats the PUT there.
func (c *call) makeVhost() error {
	ctx, cancel := c.ownContext()
	defer cancel()
	_, err := c.config.Directory.Namespace(ctx, c.namespace)
	if _, elsewhere := errors.AsType[*broker.NotOwnerError](err); err != nil && !elsewhere {
		return err
	}
	return c.ask(http.MethodPut, "vhosts/"+url.PathEscape("/"+c.namespace), *c.body, nil)
}

func deleteVhost(c *call) (any, error) {
	server := namespaces.Server{Directory: c.config.Directory, Accounts: c.config.Accounts, Connections: c.config.Connections, Logger: c.config.Logger}
	name := cmp.Or(rabbit.NamespaceOf(c.path["name"]), ownNamespace(c.user))
	return done, orNotFound(server.As(c.user, c.config.Users, broker.DoorManagement).Delete(c.ctx, name, nil))
}
