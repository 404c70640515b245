package sqs

import (
	"encoding/xml"
	"maps"
	"net/http"
	"reflect"
	"slices"
)

const xmlNamespace = "http://queue.amazonaws.com/doc/2012-11-05/"

// queryProtocol is the older one: a form in, XML out.
type queryProtocol struct{}

func (queryProtocol) parse(r *http.Request, body []byte) (string, func(any) error, error) {
	root, err := parseForm(r.URL.RawQuery + "&" + string(body))
	if err != nil {
		return "", nil, err
	}
	action := root.children["Action"]
	if action == nil {
		return "", nil, missingAction.errorf("This is Waybill's SQS endpoint. A request needs the parameter Action or the header %s.", targetHeader)
	}
	// The list of a batch is named after its action.
	root.children["Entries"] = root.children[action.value+"RequestEntry"]
	return action.value, func(input any) error { return root.decode(reflect.ValueOf(input).Elem()) }, nil
}

func (queryProtocol) writeResult(out *response, action string, result any) error {
	document := struct {
		XMLName   xml.Name
		Result    *namedElement
		RequestID string `xml:"ResponseMetadata>RequestId"`
	}{XMLName: xml.Name{Space: xmlNamespace, Local: action + "Response"}, RequestID: out.requestID}
	if result != nil {
		document.Result = &namedElement{action + "Result", result}
	}
	return writeXML(out, document)
}

func (queryProtocol) writeError(out *response, e *apiError) {
	_ = writeXML(out, struct {
		XMLName   xml.Name
		Type      string `xml:"Error>Type"`
		Code      string `xml:"Error>Code"`
		Message   string `xml:"Error>Message"`
		RequestID string `xml:"RequestId"`
	}{xml.Name{Space: xmlNamespace, Local: "ErrorResponse"}, e.fault(), e.code, e.message, out.requestID})
}

func writeXML(out *response, v any) error {
	out.header.Set("Content-Type", "text/xml")
	out.body.WriteString(xml.Header)
	return xml.NewEncoder(&out.body).Encode(v)
}

// namedElement is an element whose name is not known until it is written.
type namedElement struct {
	name    string
	content any
}

func (n namedElement) MarshalXML(e *xml.Encoder, _ xml.StartElement) error {
	return e.EncodeElement(n.content, xml.StartElement{Name: xml.Name{Local: n.name}})
}

// named is a map that the Query protocol spells as a list of Name and Value.
type named[V any] map[string]V

func (m named[V]) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return encodePairs(e, start, "Name", m)
}

func encodePairs[V any](e *xml.Encoder, start xml.StartElement, keyElement string, m map[string]V) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pair := struct {
			Key   namedElement
			Value V
		}{namedElement{keyElement, key}, m[key]}
		if err := e.EncodeElement(pair, start); err != nil {
			return err
		}
	}
	return nil
}
