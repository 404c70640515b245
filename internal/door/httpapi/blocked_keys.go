package httpapi

import (
	"cmp"
	"context"
	"strconv"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
)

type blockedKeysQuery struct{ PageQuery }

func listBlockedKeys(ctx context.Context, c *Caller, in *blockedKeysQuery) (client.BlockedKeyPage, error) {
	cursor, err := strconv.ParseUint(cmp.Or(in.Cursor, "0"), 10, 64)
	if err != nil {
		return client.BlockedKeyPage{}, errBadCursor
	}
	keys, next, err := c.Namespace.Subscriptions.BlockedKeys(ctx, c.name, cursor, in.Limit)
	page := client.BlockedKeyPage{Keys: lists.Map(keys, c.showBlockedKey)}
	if next != 0 {
		page.Next = strconv.FormatUint(next, 10)
	}
	return page, err
}

func (c *Caller) showBlockedKey(k delivery.BlockedKey) client.BlockedKey {
	return client.BlockedKey{Head: c.showRecord(k.Head), Waiting: k.Waiting}
}
