package dashboard

import (
	"cmp"
	"strconv"

	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
)

// blockedKeyList is what the template "blocked-keys" shows.
type blockedKeyList struct {
	Rows  []blockedKey
	Admin bool
}

type blockedKey struct {
	Head    recordRow
	Waiting int64
}

func (v *Visit) blockedKeyList(keys []delivery.BlockedKey) blockedKeyList {
	return blockedKeyList{lists.Map(keys, func(k delivery.BlockedKey) blockedKey { return blockedKey{v.recordRow(k.Head), k.Waiting} }), v.Admin()}
}

type blockedPage struct {
	Name  string
	List  blockedKeyList
	Pager pager
}

func loadBlocked(v *Visit) (any, error) {
	name := v.Param("name")
	cursor, err := strconv.ParseUint(cmp.Or(v.Param("cursor"), "0"), 10, 64)
	if err != nil {
		return nil, errBadCursor
	}
	keys, cursor, err := v.NS.Subscriptions.BlockedKeys(v.Ctx, name, cursor, pageRows)
	var next string
	if cursor != 0 {
		next = strconv.FormatUint(cursor, 10)
	}
	return blockedPage{name, v.blockedKeyList(keys), v.pager(link("blocked", "name", name), next, false)}, err
}
