package httpapi

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/admin/settings"
	"waybill/internal/broker/errs"
)

// maxWait bounds a long poll.
const maxWait = 10 * time.Minute

// PageQuery is embedded in the input of a list route.
type PageQuery struct {
	Limit  int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	Cursor string `query:"cursor" doc:"The next of the page before."`
}

var errBadCursor = invalid("cursor must be the next of an earlier page")

// showPage cuts a page out of items that are sorted by name, and leaves out whatever was deleted after
// it was listed. A cursor holds a name and not a position, so that a change between two pages skips nothing.
func showPage[T, Shape any](c *Caller, items []T, q PageQuery, name func(T) string, show func(*Caller, T) (Shape, error)) (_ []Shape, next string, err error) {
	after, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil {
		return nil, "", errBadCursor
	}
	start, found := slices.BinarySearchFunc(items, string(after), func(item T, after string) int {
		return strings.Compare(name(item), after)
	})
	if found {
		start++
	}
	page := items[start:]
	if len(page) > q.Limit {
		page = page[:q.Limit]
		next = base64.RawURLEncoding.EncodeToString([]byte(name(page[q.Limit-1])))
	}
	shapes := make([]Shape, 0, len(page))
	for _, item := range page {
		if shape, err := show(c, item); err == nil {
			shapes = append(shapes, shape)
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, "", err
		}
	}
	return shapes, next, nil
}

// finite refuses "forever" in a field that has no use for it.
func finite(field string, d client.Duration) (time.Duration, error) {
	if d < 0 {
		return 0, invalid("%s cannot be forever", field)
	}
	return time.Duration(d), nil
}

func checkWait(wait client.Duration) error {
	if wait < 0 || time.Duration(wait) > maxWait {
		return invalid("wait is %v, and the limit is %v", wait, client.Duration(maxWait))
	}
	return nil
}

var parsePoint = settings.ParsePoint

// timeOf keeps an unset time zero.
func timeOf(unixMilli int64) time.Time {
	if unixMilli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMilli).UTC()
}

func showDuration(d time.Duration) *client.Duration { return new(client.Duration(d)) }

func bytesOrNil(s string) []byte {
	if s == "" {
		return nil
	}
	return []byte(s)
}
