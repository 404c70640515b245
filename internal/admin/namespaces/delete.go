package namespaces

import (
	"context"
	"fmt"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// MayDelete says why a namespace cannot be deleted by this operator, if it cannot.
func (o Operator) MayDelete(name string) error {
	if err := o.MayChange(); err != nil || name != broker.DefaultNamespace {
		return err
	}
	return errs.Conflict("the namespace %q cannot be deleted: it holds the record of the others' deletions", name)
}

// Delete removes a namespace with all that it holds, takes the rights of its stored users, and closes its
// connections. expect counts its events and its records together.
func (o Operator) Delete(ctx context.Context, name string, expect *int64) error {
	if err := o.MayDelete(name); err != nil {
		return err
	}
	_, err := o.onOwner(context.WithoutCancel(ctx), step{Verb: deleteStep, Namespace: name, Expect: expect, Action: o.action(audit.Delete, name)})
	return err
}

// Loss words what deleting a namespace takes, and counts it as expect does.
func Loss(u *client.Usage) (words string, count int64) {
	return fmt.Sprintf("topics %d, events %d, subscriptions %d, pending records and dead letters %d", u.Topics, u.Events, u.Subscriptions, u.Records),
		u.Events + u.Records
}

// delete cannot commit with its record, which is in another namespace. So the record is written first,
// and again with the outcome: after a crash, no namespace is missing without a word of who deleted it.
func (s Server) delete(ctx context.Context, ns *broker.Namespace, expect *int64, a audit.Action) error {
	deleter, able := s.Directory.(broker.Deleter)
	if !able {
		return errs.Conflict("this server's namespaces cannot be deleted")
	}
	n, err := describe(ns, s.Connections)
	if err != nil {
		return err
	}
	loss, count := Loss(n.Usage)
	if err := admin.CheckCount(count, expect); err != nil {
		return err
	}
	if err := ns.Logs.AbandonArchive(ctx); err != nil {
		return fmt.Errorf("%w: nothing was deleted, because the archive could not be told: %s", errs.ErrUnavailable, err.Error())
	}
	a.Count = count
	entry := audit.NewEntry(ns.Now(), a)
	record := func(detail string) error {
		entry.Action.Detail = detail
		_, err := s.onOwner(ctx, step{Verb: recordStep, Namespace: broker.DefaultNamespace, Entry: entry})
		return err
	}
	if err := record("begun, and not known to have finished: " + loss); err != nil {
		return fmt.Errorf("%w: nothing was deleted, because it could not be recorded: %s", errs.ErrUnavailable, err.Error())
	}
	if err := s.Accounts.Evict(ctx, ns.Name(), ns.Quotas.Limits(), a.User, a.Via); err != nil {
		return fmt.Errorf("nothing was deleted, because its users' rights could not be taken away: %w", err)
	}
	s.Connections.CloseAll(ctx, ns.Name(), fmt.Sprintf("namespace %q was deleted", ns.Name()))
	if err := deleter.Delete(ctx, ns.Name()); err != nil {
		return fmt.Errorf("%w. It may remain, but its stored users have lost their rights: delete it again, or grant them again", err)
	}
	s.Logger.Info("deleted a namespace", "namespace", ns.Name(), "user", a.User)
	if err := record(loss); err != nil {
		s.Logger.Error("the end of a namespace's deletion was not recorded", "namespace", ns.Name(), "error", err)
	}
	return nil
}

// RestoreQuota is for a namespace that is opening. If a user of the settings is making it again after its
// deletion, it gets the quota that it had.
func (s Server) RestoreQuota(ctx context.Context, ns *broker.Namespace) error {
	limits, err := s.Accounts.KeptQuota(ns.Name())
	if limits != nil {
		_, err = ns.SetQuota(ctx, limits)
	}
	if err != nil {
		return err
	}
	return s.Accounts.ForgetQuota(ctx, ns.Name())
}
