package wire

import "unicode/utf8"

// ExactBody is the JSON form of a body by itself.
type ExactBody struct {
	Body       *string `json:"body,omitempty" doc:"The exact bytes, as a string."`
	BodyBase64 []byte  `json:"body_base64,omitempty" doc:"Stands in for a body that is not UTF-8."`
}

// ExactBodyOf encodes a body. An empty one is still given.
func ExactBodyOf(body []byte) ExactBody {
	if utf8.Valid(body) {
		return ExactBody{Body: new(string(body))}
	}
	return ExactBody{BodyBase64: body}
}

// DecodeBody is the inverse of ExactBodyOf. It returns nil only if neither field was given.
func (x ExactBody) DecodeBody() ([]byte, error) {
	switch {
	case x.Body == nil:
		return x.BodyBase64, nil
	case x.BodyBase64 != nil:
		return nil, bothForms("body")
	}
	return append([]byte{}, *x.Body...), nil
}
