package httpapi

import (
	"context"
	"strings"

	"waybill/client"
)

// editRequest is the JSON of a put, a plan or a patch. It tells what the decoded shape cannot:
// a field that was left out from one that was null.
type editRequest struct {
	fields  map[string]any
	isPatch bool
}

func readEditRequest(ctx context.Context) (r editRequest, err error) {
	err = decodeStrictly(requestBody(ctx), &r.fields)
	return r, err
}

// at matches names in any letter case, as decoding does.
func (r editRequest) at(path ...string) (value any, found bool) {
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
func (r editRequest) keeps(field string) bool {
	value, found := r.at(strings.Split(field, ".")...)
	return !r.isPatch && (!found || value != nil)
}

// gives reports whether the request spells out a text, and does not leave it to what is stored.
func (r editRequest) gives(path ...string) bool {
	value, found := r.at(path...)
	return found && value != nil && value != client.Hidden
}
