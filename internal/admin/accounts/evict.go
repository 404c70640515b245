package accounts

import (
	"context"
	"maps"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/broker/global"
	"waybill/internal/core/quota"
)

// Evict takes every right from the stored users of a namespace that is being deleted. Otherwise one who
// reconnected would make it again with no quota, or be let into a later namespace of that name.
// It cannot do that to a user of the settings, so while there is one, the namespace's limits are kept for KeptQuota.
// by and via are audit.Action's User and Via, and the caller has checked their rights. A nil Directory has no users.
func (d *Directory) Evict(ctx context.Context, namespace string, limits quota.Amounts, by, via string) error {
	if d == nil {
		return nil
	}
	return d.docs.Update(ctx, func(c *global.Change) error {
		stored, err := load(c.View)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			before := stored[name]
			if before.Namespace != namespace || !before.HasRights() {
				continue
			}
			after := Account{Namespace: namespace, Current: before.Current, Previous: before.Previous, Unplaced: true}
			action, changed := actionOf(name, &before, &after)
			action.User, action.Via = by, via
			if err := write(c, name, Outcome{Before: &before, After: &after}, action, changed); err != nil {
				return err
			}
		}
		if len(limits) > 0 && slices.ContainsFunc(d.fromSettings().List(), func(u *auth.User) bool { return u.Namespace == namespace }) {
			return c.PutJSON(keptQuotaKind, namespace, limits)
		}
		return nil
	})
}

// keptQuotaKind has a document from a namespace's deletion until it is made again.
const keptQuotaKind = "kept-quota"

// KeptQuota returns the limits that Evict has kept, if any.
func (d *Directory) KeptQuota(namespace string) (quota.Amounts, error) {
	all, err := global.Decode[quota.Amounts](d.docs.View(), keptQuotaKind)
	return all[namespace], err
}

// ForgetQuota drops them. A nil Directory has none.
func (d *Directory) ForgetQuota(ctx context.Context, namespace string) error {
	if d == nil || d.docs.View().Get(keptQuotaKind, namespace) == nil {
		return nil
	}
	return d.docs.Update(ctx, func(c *global.Change) error { c.Put(keptQuotaKind, namespace, nil); return nil })
}
