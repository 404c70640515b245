// Package rabbit is a namespace in RabbitMQ's terms, for the AMQP door and the management API: an
// exchange is a topic, a queue is a subscription, and a virtual host is a namespace. It turns
// declarations, policies and definitions into settings, and messages into events and back.
package rabbit

import (
	"fmt"
	"strconv"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
)

// Vhost declares, binds and deletes in one namespace, for one user.
//
// A user with any right on a name may declare what already exists, since applications do so each time they start.
// Changing anything takes the right to manage it, except that a consumer may have exclusive queues.
type Vhost struct {
	// Name is the virtual host as the client named it.
	Name string
	User *auth.User
	// Owner marks one connection's exclusive queues. It is empty where there is no connection.
	Owner string
	// Operator has the namespace, and records what destroys messages or stops them from arriving.
	Operator admin.Operator
}

func (v Vhost) ns() *broker.Namespace { return v.Operator.Namespace }

// NamespaceOf names the namespace of a virtual host. It is empty for "/", which is the user's own.
func NamespaceOf(vhost string) string { return strings.TrimPrefix(vhost, "/") }

const reservedPrefix = "amq."

// Resource names an exchange or a queue in an error.
type Resource struct{ kind, name, vhost string }

func (r Resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

func (v Vhost) exchangeNamed(name string) Resource { return Resource{"exchange", name, v.Name} }

// QueueNamed is for wording an error about a queue.
func (v Vhost) QueueNamed(name string) Resource { return Resource{"queue", name, v.Name} }

// Missing is the refusal of what does not exist.
func (r Resource) Missing() error { return NotFound.Because("no %v", r) }

func (r Resource) refuseReservedName() error {
	if strings.HasPrefix(r.name, reservedPrefix) {
		return AccessRefused.Because("%s name '%s' contains reserved prefix 'amq.*'", r.kind, r.name)
	}
	return nil
}

func (v Vhost) require(role auth.Role, r Resource) error {
	if v.User.May(role, grantKinds[r.kind], r.name) {
		return nil
	}
	if len(v.User.Now().Grants) > 0 && grantKinds[r.kind] != "" {
		return v.refused(r, v.User.Refusal(role, "it"))
	}
	return AccessRefused.Because("access to %v refused for user '%s': it takes the role %v", r, v.User.Name, role)
}

// grantKinds lacks policies, which reach every name that their patterns match and so need the role.
var grantKinds = map[string]auth.Kind{"exchange": auth.Topic, "queue": auth.Subscription}

// refused words a lack of rights as RabbitMQ does, and passes nil on.
func (v Vhost) refused(r Resource, why error) error {
	if why == nil {
		return nil
	}
	return AccessRefused.Because("access to %v refused for user '%s': %s", r, v.User.Name, strings.TrimPrefix(why.Error(), auth.ErrForbidden.Error()+": "))
}

// requireOn is require for a queue whose settings are known. No grant can foresee a name that the server
// makes up, so such an exclusive queue is open to its own connection if that may consume anything.
func (v Vhost) requireOn(role auth.Role, s *catalog.Subscription) error {
	if role&auth.Consume != 0 && s.Owner != "" && s.Owner == v.Owner && strings.HasPrefix(s.Name, reservedPrefix) &&
		v.User.MaySome(auth.Consume, auth.Topic, auth.Subscription) {
		return nil
	}
	return v.require(role, v.QueueNamed(s.Name))
}

// MaySend checks that the user may publish to a queue through the default exchange.
func (v Vhost) MaySend(queue string) error { return v.require(auth.Publish, v.QueueNamed(queue)) }

// attribute is one thing in which a repeated declaration must agree with the first.
type attribute struct{ name, received, current string }

func flagAttribute(name string, received, current bool) attribute {
	return attribute{name, quote(strconv.FormatBool(received)), quote(strconv.FormatBool(current))}
}

func quote(s string) string { return "'" + s + "'" }

func (r Resource) requireEquivalent(attributes []attribute) error {
	for _, a := range attributes {
		if a.received != a.current {
			return PreconditionFailed.Because("inequivalent arg '%s' for %v: received %s but current is %s", a.name, r, a.received, a.current)
		}
	}
	return nil
}
