package main

import (
	"context"
	"errors"

	"waybill/internal/admin/accounts"
	"waybill/internal/admin/origins"
	"waybill/internal/broker/global"
	"waybill/internal/store"
)

// checkGlobal verifies the documents that belong to the whole server.
func checkGlobal(ctx context.Context, s store.Store) error {
	view, err := global.Read(ctx, s)
	if err != nil {
		return err
	}
	return errors.Join(accounts.Check(view), origins.Check(view))
}

// namespaceLabel is how a stored namespace is shown.
func namespaceLabel(name string) string {
	if name == store.GlobalNamespace {
		return "(whole server)"
	}
	return name
}
