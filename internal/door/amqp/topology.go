package amqp

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
)

// namespace is the parts of one that the door uses.
type namespace struct {
	engine
	Topics        catalog.Topics
	Logs          log.Logs
	Subscriptions delivery.Subscriptions
	Workers       delivery.Workers
	// operator is for what destroys messages or stops them from arriving, which the log of actions shows.
	operator admin.Operator
}

type engine interface {
	Name() string
	Now() time.Time
	Begin(context.Context, broker.Step) ([]broker.Placement, *commit.Commit, error)
	Reserves(topic string) bool
	ReservesQueue(name string) bool
	DiskShort() bool
}

// partsOf takes the user to record, which is none on a server with no users.
func partsOf(ns *broker.Namespace, user string, logger *slog.Logger) *namespace {
	operator := admin.Operator{Namespace: ns, User: user, Via: broker.DoorAMQP, Logger: logger}
	return &namespace{ns, ns.Topics, ns.Logs, ns.Subscriptions, ns.Workers, operator}
}

// topology declares, binds and deletes in one namespace, for one connection or one import.
//
// Any user may declare what already exists, since applications do so each time they start.
// Changing anything takes an admin, except that a consumer may have exclusive queues.
type topology struct {
	ns    *namespace
	vhost string
	user  *auth.User
	// owner marks this connection's exclusive queues.
	owner string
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
