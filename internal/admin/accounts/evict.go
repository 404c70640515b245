package accounts

import (
	"context"
	"maps"
	"slices"

	"waybill/internal/broker/global"
)

// Evict takes every right from the stored users of a namespace that is being deleted. Otherwise one who
// reconnected would make it again with no quota, or be let into a later namespace of that name.
// by and via are audit.Action's User and Via, and the caller has checked their rights. A nil Directory has no users.
func (d *Directory) Evict(ctx context.Context, namespace, by, via string) error {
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
		return nil
	})
}
