// Package namespaces is what an operator does to whole namespaces: list, make, limit and delete them.
// Any node may be asked. It passes each step to the node that serves the namespace.
package namespaces

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/accounts"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
)

// describedAtOnce bounds the calls to other nodes for one list.
const describedAtOnce = 8

// Server is the namespaces of a server or a cluster.
type Server struct {
	Directory   broker.Directory
	Accounts    *accounts.Directory
	Connections *connections.Registry
	Logger      *slog.Logger
}

// Operator is someone who acts on them. Its methods check which namespaces they may reach.
type Operator struct {
	Server
	User *auth.User
	// RecordedAs and Via are audit.Action's User and Via.
	RecordedAs, Via string
}

// As returns the operator that a user is.
func (s Server) As(user *auth.User, among *auth.Users, via string) Operator {
	o := Operator{Server: s, User: user, Via: via}
	if !among.Open() {
		o.RecordedAs = user.Name
	}
	return o
}

// MayChange keeps a tenant's own admin from raising its quota, or from shedding it by deleting the namespace.
func (o Operator) MayChange() error {
	if o.User.Namespace != auth.AllNamespaces {
		return fmt.Errorf("%w: only an admin of all namespaces may make, limit or delete one, and user %q has only one", auth.ErrForbidden, o.User.Name)
	}
	return o.User.Require(auth.Admin)
}

// Names lists, in order, those that the operator may see.
func (o Operator) Names() []string {
	names := lists.Map(o.Directory.Namespaces(), (*broker.Namespace).Name)
	if cluster, ok := o.Directory.(broker.Cluster); ok {
		names = lists.Map(cluster.Ownerships(), func(o broker.Ownership) string { return o.Namespace })
	}
	return lists.Filter(names, func(name string) bool {
		_, err := o.User.Resolve(name)
		return err == nil
	})
}

// Get describes one that exists.
func (o Operator) Get(ctx context.Context, name string) (client.Namespace, error) {
	if _, err := o.User.Resolve(name); err != nil {
		return client.Namespace{}, err
	}
	return o.onOwner(ctx, step{Verb: describeStep, Namespace: name})
}

// Describe is Get for a list. It leaves out one that has gone, and gives the reason for one that cannot be reached.
func (o Operator) Describe(ctx context.Context, names []string) []client.Namespace {
	all := make([]client.Namespace, len(names))
	var group errgroup.Group
	group.SetLimit(describedAtOnce)
	for i, name := range names {
		group.Go(func() error {
			switch n, err := o.Get(ctx, name); {
			case err == nil:
				all[i] = n
			case !errors.Is(err, errs.ErrNotFound):
				all[i] = client.Namespace{Name: name, Unavailable: err.Error()}
			}
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return slices.DeleteFunc(all, func(n client.Namespace) bool { return n.Name == "" })
}

// Plan says what Put would do.
func (o Operator) Plan(ctx context.Context, name string, change quota.Amounts) (client.Plan, error) {
	plan := client.Plan{Action: "none", Fields: []string{}}
	if err := errors.Join(o.MayChange(), quotas.Validate(change)); err != nil {
		return plan, err
	}
	n, err := o.Get(ctx, name)
	if errors.Is(err, errs.ErrNotFound) {
		plan.Action = "create"
		return plan, nil
	}
	limits := quota.Amounts{}
	for kind, field := range Fields(&n.Quota) {
		if *field != nil {
			limits[kind] = **field
		}
	}
	_, changed := quotas.Edit(limits, change)
	for _, kind := range changed {
		plan.Action, plan.Fields = "update", append(plan.Fields, "quota."+string(kind))
	}
	return plan, err
}

// Put makes the namespace if it is missing, and changes the limits that it is given. Zero removes one.
func (o Operator) Put(ctx context.Context, name string, change quota.Amounts) (client.Namespace, error) {
	plan, err := o.Plan(ctx, name, change)
	if err != nil {
		return client.Namespace{}, err
	}
	// What an operator gives takes the place of the quota from before a deletion.
	if err := o.Accounts.ForgetQuota(ctx, name); err != nil {
		return client.Namespace{}, err
	}
	action := o.action(audit.Update, name)
	if plan.Action == "create" {
		action.Verb = audit.Create
	}
	return o.onOwner(context.WithoutCancel(ctx), step{Verb: putStep, Namespace: name, Change: change, Action: action})
}

func (o Operator) action(verb audit.Verb, name string) audit.Action {
	a := audit.On(verb, "namespace", name)
	a.User, a.Via = o.RecordedAs, o.Via
	return a
}

func (s Server) put(ctx context.Context, ns *broker.Namespace, change quota.Amounts, a audit.Action) error {
	changed, err := ns.SetQuota(ctx, change)
	if len(changed) > 0 || err == nil && a.Verb == audit.Create {
		a.Detail = strings.Join(lists.Map(changed, func(kind quota.Kind) string {
			if change[kind] == 0 {
				return "no quota on " + string(kind)
			}
			return fmt.Sprintf("quota %s %d", kind, change[kind])
		}), ", ")
		admin.Operator{Namespace: ns, User: a.User, Via: a.Via, Logger: s.Logger}.Record(ctx, a)
	}
	return err
}
