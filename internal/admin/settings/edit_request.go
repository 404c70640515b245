package settings

import (
	"strings"

	"waybill/client"
)

// Request is the JSON of a put, a plan or a patch. It tells what the decoded shape cannot:
// a field that was left out from one that was null.
type Request struct {
	fields  map[string]any
	isPatch bool
}

// at matches names in any letter case, as decoding does.
func (r Request) at(path ...string) (value any, found bool) {
	value = r.fields
	for _, name := range path {
		object, _ := value.(map[string]any)
		value, found = nil, false
		for field, child := range object {
			if strings.EqualFold(field, name) {
				value, found = child, true
			}
		}
	}
	return value, found
}

// keeps reports whether a setting that the shape lacks, such as push.secret, stays as it is stored.
// A patch's shape is whole, so what that lacks was removed.
func (r Request) keeps(field string) bool {
	value, found := r.at(strings.Split(field, ".")...)
	return !r.isPatch && (!found || value != nil)
}

// Gives reports whether the request spells out a text, and does not leave it to what is stored.
func (r Request) Gives(path ...string) bool {
	value, found := r.at(path...)
	return found && value != nil && value != client.Hidden
}
