package rabbitapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/base/lists"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
	// maxParameterBytes bounds each of columns, sort and name.
	maxParameterBytes = 4 << 10
)

// source gives the items of a list.
type source func(*call) ([]object, error)

// listed serves a list that can be sorted and cut to some columns.
func listed(items source) func(*call) (any, error) { return serveList(items, false) }

// paged is listed for a list that can also be filtered and read in pages.
func paged(items source) func(*call) (any, error) { return serveList(items, true) }

func serveList(items source, pages bool) func(*call) (any, error) {
	return func(c *call) (any, error) {
		query := c.request.URL.Query()
		if !pages {
			query.Del("page")
		}
		l, err := parseListing(query)
		if err != nil {
			return nil, err
		}
		all, err := items(c)
		if err != nil {
			return nil, err
		}
		return l.apply(all)
	}
}

// named serves the item that the path names.
func named(items source) func(*call) (any, error) {
	return func(c *call) (any, error) { return c.findNamed(items) }
}

func (c *call) findNamed(items source) (object, error) {
	all, err := items(c)
	if found := where(all, "name", c.path["name"]); len(found) > 0 {
		return found[0], nil
	}
	return nil, cmp.Or[error](err, errNotFound)
}

// where keeps the items that have a text at a dotted path.
func where(items []object, path, text string) []object {
	return append([]object{}, lists.Filter(items, func(item object) bool { return valueAt(item, path) == text })...)
}

func valueAt(item object, path string) any {
	var value any = item
	for name := range strings.SplitSeq(path, ".") {
		nested, _ := value.(object)
		if value = nested[name]; value == nil {
			break
		}
	}
	return value
}

// listing is what the query asks of a list.
type listing struct {
	columns columns
	sort    string
	reverse bool
	// page is zero for the whole list. As in RabbitMQ, only pages are filtered.
	page, pageSize int
	filter         *regexp.Regexp
}

func parseListing(query url.Values) (l listing, err error) {
	for _, name := range []string{"columns", "sort", "name"} {
		if len(query.Get(name)) > maxParameterBytes {
			return l, badRequest("%s is longer than %d bytes", name, maxParameterBytes)
		}
	}
	l = listing{columns: parseColumns(query.Get("columns")), sort: query.Get("sort"), reverse: query.Get("sort_reverse") == "true"}
	if !query.Has("page") {
		return l, nil
	}
	page, badPage := strconv.ParseInt(query.Get("page"), 10, 32)
	size, badSize := strconv.ParseInt(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)), 10, 32)
	if badPage != nil || badSize != nil {
		return l, badRequest("Pagination parameters are invalid")
	}
	if page < 1 || size < 1 || size > maxPageSize {
		reason := fmt.Sprintf("Invalid pagination parameters: page number %d, page size %s", page, cmp.Or(query.Get("page_size"), "undefined"))
		return l, &failure{status: http.StatusBadRequest, Kind: "invalid_pagination_parameters", Reason: reason}
	}
	l.page, l.pageSize = int(page), int(size)
	pattern := query.Get("name")
	if query.Get("use_regex") != "true" {
		pattern = regexp.QuoteMeta(pattern)
	}
	if l.filter, err = regexp.Compile("(?i)" + pattern); err != nil {
		return l, badRequest("name is not a regular expression in RE2's syntax: %v", err)
	}
	return l, nil
}

// apply gives a list or a page. Sources are in their natural order, which a sort keeps among equals.
func (l listing) apply(items []object) (any, error) {
	if l.sort != "" {
		slices.SortStableFunc(items, func(a, b object) int { return compareValues(valueAt(a, l.sort), valueAt(b, l.sort)) })
	}
	if l.reverse {
		slices.Reverse(items)
	}
	if l.page == 0 {
		return lists.Map(items, l.columns.of), nil
	}
	kept := lists.Filter(items, func(item object) bool {
		name, _ := item["name"].(string)
		return l.filter.MatchString(name)
	})
	pages := (len(kept) + l.pageSize - 1) / l.pageSize
	if l.page-1 > len(kept)/l.pageSize {
		reason := fmt.Sprintf("Page out of range, page: %d page size: %d, len: %d", l.page, l.pageSize, len(kept))
		return nil, &failure{status: http.StatusBadRequest, Kind: "page_out_of_range", Reason: reason}
	}
	start := (l.page - 1) * l.pageSize
	shown := kept[start:min(start+l.pageSize, len(kept))]
	return object{
		"items": lists.Map(shown, l.columns.of), "item_count": len(shown), "filtered_count": len(kept), "total_count": len(items),
		"page": l.page, "page_size": l.pageSize, "page_count": pages,
	}, nil
}

// compareValues puts numbers before texts, and takes what is missing as zero.
func compareValues(a, b any) int {
	textOf := func(v any) string {
		switch v := v.(type) {
		case string:
			return " " + v
		case bool:
			return strconv.FormatBool(v)
		}
		return ""
	}
	return cmp.Or(strings.Compare(textOf(a), textOf(b)), cmp.Compare(numberOf(a), numberOf(b)))
}

func numberOf(v any) float64 {
	switch v := v.(type) {
	case int:
		return float64(v)
	case int64:
		return float64(v)
	case float64:
		return v
	case json.Number:
		n, _ := v.Float64()
		return n
	}
	return 0
}

func sortByName(items []object) []object {
	slices.SortStableFunc(items, func(a, b object) int { return compareValues(a["name"], b["name"]) })
	return items
}

// columns is a tree of the fields to keep. Nil keeps all.
type columns map[string]columns

// parseColumns reads dotted paths with commas between them.
func parseColumns(text string) columns {
	if text == "" || len(text) > maxParameterBytes {
		return nil
	}
	root := columns{}
	for path := range strings.SplitSeq(text, ",") {
		root.add(path)
	}
	return root
}

func (cols columns) add(path string) {
	name, rest, nested := strings.Cut(path, ".")
	below, known := cols[name]
	switch {
	case !nested:
		cols[name] = nil
	case !known:
		cols[name] = columns{}
		cols[name].add(rest)
	case below != nil:
		below.add(rest)
	}
}

func (cols columns) of(item object) object {
	if cols == nil {
		return item
	}
	kept := object{}
	for name, value := range item {
		below, wanted := cols[name]
		if !wanted {
			continue
		}
		switch v := value.(type) {
		case object:
			value = below.of(v)
		case []object:
			value = lists.Map(v, below.of)
		}
		kept[name] = value
	}
	return kept
}
