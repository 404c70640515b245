package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
	"waybill/internal/store/postgres"
)

// OpenToRead opens the existing store that the settings name, with no server on top.
// A data directory must not be in use; a PostgreSQL store may be.
func OpenToRead(ctx context.Context, settings *Settings) (store.Database, error) {
	if settings.Store == "" {
		return openDirectory(settings, pebble.Options{MustExist: true})
	}
	databases, err := openDatabases(ctx, settings, postgres.Options{MustExist: true})
	if err != nil {
		return nil, err
	}
	return databases.AsServed(), nil
}

// OpenToRestore opens or makes the store that the settings name, unless a server is using it.
func OpenToRestore(ctx context.Context, settings *Settings) (store.Database, error) {
	if settings.Store == "" {
		return openDirectory(settings, pebble.Options{})
	}
	databases, err := openDatabases(ctx, settings, postgres.Options{})
	if err != nil {
		return nil, err
	}
	if err := requireNoNodes(ctx, databases.Main); err != nil {
		return nil, errors.Join(err, databases.Close())
	}
	return databases, nil
}

func openDirectory(settings *Settings, opts pebble.Options) (store.Database, error) {
	return pebble.Open(cmp.Or(settings.Data, DefaultData), opts)
}

func requireNoNodes(ctx context.Context, db *postgres.DB) error {
	roster, err := db.OpenRoster()
	if err != nil {
		return err
	}
	defer roster.Close()
	members, _, err := roster.Read(ctx)
	for _, m := range members {
		if !m.Expired {
			return fmt.Errorf("node %s is running on %s: stop every node first", m.Name, db)
		}
	}
	return err
}
