package amqp

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
)

// topology declares, binds and deletes in one namespace, for one connection or one import.
//
// Any user may declare what already exists, since applications do so each time they start.
// Changing anything takes an admin, except that a consumer may have exclusive queues.
type topology struct {
	ns    *broker.Namespace
	vhost string
	user  *auth.User
	// recordedUser is empty on a server with no users.
	recordedUser string
	// owner marks this connection's exclusive queues.
	owner string
	log   *slog.Logger
}

// operator is for what destroys messages or stops them from arriving, which the log of actions shows.
func (t topology) operator() admin.Operator {
	return admin.Operator{Namespace: t.ns, User: t.recordedUser, Via: broker.DoorAMQP, Logger: t.log}
}

// What a declaration must repeat is kept in Notes under notePrefix and the argument's name,
// because the settings that it led to can be edited afterwards through other doors.
const notePrefix = "amqp."

const reservedPrefix = "amq."

// resource names an exchange or a queue in an error.
type resource struct{ kind, name, vhost string }

func (r resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

func (t topology) exchangeNamed(name string) resource { return resource{"exchange", name, t.vhost} }
func (t topology) queueNamed(name string) resource    { return resource{"queue", name, t.vhost} }

func (r resource) missing() error { return notFound.because("no %v", r) }

func (r resource) refuseReservedName() error {
	if strings.HasPrefix(r.name, reservedPrefix) {
		return accessRefused.because("%s name '%s' contains reserved prefix 'amq.*'", r.kind, r.name)
	}
	return nil
}

func (t topology) require(role auth.Role, r resource) error {
	if err := t.user.Require(role); err != nil {
		return accessRefused.because("access to %v refused for user '%s': it takes the role %v", r, t.user.Name, role)
	}
	return nil
}

// attribute is one thing in which a repeated declaration must agree with the first.
type attribute struct{ name, received, current string }

func flagAttribute(name string, received, current bool) attribute {
	return attribute{name, quote(strconv.FormatBool(received)), quote(strconv.FormatBool(current))}
}

func quote(s string) string { return "'" + s + "'" }

func (r resource) requireEquivalent(attributes []attribute) error {
	for _, a := range attributes {
		if a.received != a.current {
			return preconditionFailed.because("inequivalent arg '%s' for %v: received %s but current is %s", a.name, r, a.received, a.current)
		}
	}
	return nil
}
