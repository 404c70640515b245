package dashboard

import "strings"

// maxTrailBytes keeps an address short enough for proxies. Behind it, going back leads to the first page.
const maxTrailBytes = 4000

// pager is what the template "pager" shows. The engine's lists are read one way, so each link
// carries a trail of the cursors that led to it, by which to go back.
type pager struct {
	First, Previous, Next string
	// Back and On name the two directions, such as "Older" and "Newer".
	Back, On string
}

// pager takes the address of a list's first page, and the cursor of its next, which has no comma.
func (v *Visit) pager(first, next string, newestFirst bool) pager {
	p := pager{Back: "Older", On: "Newer"}
	if newestFirst {
		p.Back, p.On = p.On, p.Back
	}
	at := func(cursor, trail string) string {
		return strings.TrimRight(first+"&"+strings.TrimPrefix(link("", "cursor", cursor, "back", trail), "?"), "&")
	}
	cursor, trail := v.Param("cursor"), v.Param("back")
	if cursor != "" {
		previous, rest, _ := strings.Cut(trail, ",")
		if p.Previous = at(previous, rest); previous != "" {
			p.First = first
		}
	}
	if next != "" {
		trail = strings.Trim(cursor+","+trail, ",")
		if len(trail) > maxTrailBytes {
			trail = trail[:max(0, strings.LastIndexByte(trail[:maxTrailBytes], ','))]
		}
		p.Next = at(next, trail)
	}
	return p
}
