package main

import (
	"cmp"
	"errors"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/server"
	"waybill/internal/store"
)

// withSalvageAdvice adds what to do to an error that comes from a damaged data directory.
func withSalvageAdvice(settings *server.Settings, err error) error {
	if settings.Store != "" || !errors.Is(err, store.ErrCorrupt) && !errors.Is(err, errs.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w\n%s", err, salvageAdvice(settings))
}

func salvageAdvice(settings *server.Settings) string {
	return fmt.Sprintf("Restore a backup, or copy what can be read with the same settings and: waybill check --data %s --salvage NEW-DIRECTORY",
		cmp.Or(settings.Data, server.DefaultData))
}
