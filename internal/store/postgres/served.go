package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

var errServedElsewhere = errors.New("it was last served from another database: " +
	"give the nodes' settings with --config or, if it was moved on purpose, run 'waybill cluster rehome' first")

// AsServed is the group for a backup or a check. If the settings put a namespace anywhere but where
// the membership has it, reading it is an error, and not a stale copy or a silent omission.
func (g *Group) AsServed() store.Database { return servedGroup{g} }

type servedGroup struct{ *Group }

func (g servedGroup) Namespaces() ([]string, error) {
	names, err := g.Group.Namespaces()
	if err != nil {
		return nil, err
	}
	homes, err := g.homes(context.Background())
	for name, home := range homes {
		if home != g.Main.ID() || g.urls[name] != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (g servedGroup) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	homes, err := g.homes(ctx)
	if err != nil {
		return nil, err
	}
	db, err := g.For(ctx, namespace)
	if err != nil {
		return nil, err
	}
	if home, served := homes[namespace]; served && home != db.ID() {
		return nil, errServedElsewhere
	}
	return db.Snapshot(ctx, namespace)
}

// homes holds the ID of the database that each namespace was last served from.
func (g servedGroup) homes(ctx context.Context) (map[string]string, error) {
	homes := map[string]string{}
	err := call(ctx, g.Main.life, func(ctx context.Context) error {
		var namespace, id string
		rows, _ := g.Main.pool.Query(ctx, `SELECT namespace, database_id FROM waybill_owners WHERE database_id <> ''`)
		_, err := pgx.ForEachRow(rows, []any{&namespace, &id}, func() error {
			homes[namespace] = id
			return nil
		})
		return err
	})
	return homes, err
}
