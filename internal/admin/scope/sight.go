package scope

import (
	"context"
	"errors"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/transactions"
	"waybill/internal/event"
)

// Only keeps the items on whose names the user has one of the rights.
func Only[T any](u *auth.User, anyOf auth.Role, kind auth.Kind, items []T, name func(T) string) []T {
	if u.Can(anyOf) {
		return items
	}
	return lists.Filter(items, func(item T) bool { return u.May(anyOf, kind, name(item)) })
}

// Sight is a namespace as one user sees it. Its parts are the broker's, except that their lists and
// their look-ups by an event's id leave out what the user may not view. What takes a name is not
// checked: the door has done that.
type Sight struct {
	NS   *broker.Namespace
	User *auth.User
}

// The parts of a Sight.
type (
	Topics struct {
		catalog.Topics
		user *auth.User
	}
	Subscriptions struct {
		delivery.Subscriptions
		user *auth.User
	}
	Groups struct {
		*groups.Groups
		user *auth.User
	}
	Transactions struct {
		transactions.Transactions
		user *auth.User
	}
	Logs struct {
		log.Logs
		sight Sight
	}
	Records struct {
		delivery.Records
		sight Sight
	}
)

func (s Sight) Topics() Topics               { return Topics{s.NS.Topics, s.User} }
func (s Sight) Subscriptions() Subscriptions { return Subscriptions{s.NS.Subscriptions, s.User} }
func (s Sight) Groups() Groups               { return Groups{s.NS.Groups, s.User} }
func (s Sight) Transactions() Transactions   { return Transactions{s.NS.Transactions, s.User} }
func (s Sight) Logs() Logs                   { return Logs{s.NS.Logs, s} }
func (s Sight) Records() Records             { return Records{s.NS.Records, s} }

func (t Topics) List() ([]catalog.Topic, error) {
	all, err := t.Topics.List()
	return Only(t.user, auth.View, auth.Topic, all, func(t catalog.Topic) string { return t.Name }), err
}

func (s Subscriptions) List() ([]catalog.Subscription, error) {
	all, err := s.Subscriptions.List()
	return Only(s.user, auth.View, auth.Subscription, all, func(s catalog.Subscription) string { return s.Name }), err
}

func (s Subscriptions) AllStats() ([]delivery.Stats, error) {
	all, err := s.Subscriptions.AllStats()
	return Only(s.user, auth.View, auth.Subscription, all, func(s delivery.Stats) string { return s.Subscription }), err
}

func (g Groups) List(ctx context.Context) ([]groups.Group, error) {
	all, err := g.Groups.List(ctx)
	return Only(g.user, auth.View, auth.Group, all, func(g groups.Group) string { return g.Name }), err
}

func (t Transactions) Open() ([]transactions.Summary, error) {
	all, err := t.Transactions.Open()
	return Only(t.user, auth.View, auth.Group, all, func(t transactions.Summary) string { return t.Name }), err
}

// Event gives an event of a topic that the user may read, or one that a subscription which they may
// view has a record of. Any other is not found, as if it had never been.
func (l Logs) Event(ctx context.Context, id event.ID) (_ *event.Event, topic string, _ error) {
	e, topic, err := l.Logs.Event(ctx, id)
	if err != nil || l.sight.reads(topic) {
		return e, topic, err
	}
	if _, err := l.sight.Records().Trace(ctx, id); err != nil {
		return nil, "", err
	}
	return e, topic, nil
}

// Trace gives the records in the subscriptions that the user may view, of an event that they may see.
func (r Records) Trace(ctx context.Context, id event.ID) ([]delivery.Record, error) {
	all, err := r.Records.Trace(ctx, id)
	if seen := OwnRecords(r.sight.User, all); err != nil || len(seen) > 0 || r.sight.User.Can(auth.View) {
		return seen, err
	}
	_, topic, err := r.sight.NS.Logs.Event(ctx, id)
	if errors.Is(err, errs.ErrNotFound) || err == nil && !r.sight.reads(topic) {
		err = errs.NotFound("event", id.String())
	}
	return nil, err
}

// reads takes an empty name for an event that was sent straight to a subscription.
func (s Sight) reads(topic string) bool {
	return s.User.Can(Read) || topic != "" && s.User.May(Read, auth.Topic, topic)
}

// OwnRecords keeps the records of the subscriptions that the user may view.
func OwnRecords(u *auth.User, all []delivery.Record) []delivery.Record {
	return Only(u, auth.View, auth.Subscription, all, func(r delivery.Record) string { return r.Subscription })
}

// Someone stands for the name of another user, which only the role view may learn.
const Someone = "another user"

// Author is how the user is told who did something.
func Author(u *auth.User, name string) string {
	if name == "" || name == u.Name || u.Can(auth.View) {
		return name
	}
	return Someone
}

// Actions is audit.List for the actions on what the user may view.
func (s Sight) Actions(ctx context.Context, q audit.Query) ([]audit.Action, string, error) {
	q.Keep = s.seesAction
	actions, next, err := audit.List(ctx, s.NS, q)
	for i := range actions {
		actions[i].User = Author(s.User, actions[i].User)
	}
	return actions, next, err
}

var subjectKinds = map[string]auth.Kind{"topic": auth.Topic, "group": auth.Group, "transaction": auth.Group}

func (s Sight) seesAction(a audit.Action) bool {
	if a.Subscription != "" {
		return s.User.May(auth.View, auth.Subscription, a.Subscription)
	}
	// No grant names any other kind, such as a source or a user, which leaves those to the role.
	noun, name, _ := strings.Cut(a.Subject, " ")
	return s.User.May(auth.View, subjectKinds[noun], name)
}

// Traffic keeps the activity of the topics and subscriptions that the user may view.
func Traffic(u *auth.User, all []log.Activity) []log.Activity {
	return lists.Filter(all, func(a log.Activity) bool {
		if a.Topic == "" {
			return u.May(auth.View, auth.Subscription, a.Subscription)
		}
		return u.May(auth.View, auth.Topic, a.Topic)
	})
}

// Connections keeps the user's own, unless they have the role view.
func Connections(u *auth.User, all []*connections.Connection) []*connections.Connection {
	return lists.Filter(all, func(c *connections.Connection) bool { return c.User == u.Name || u.Can(auth.View) })
}
