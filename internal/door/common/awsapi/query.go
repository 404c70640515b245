package awsapi

import (
	"encoding/xml"
	"maps"
	"slices"
)

// XMLNamespace is that of a service's answers in the Query protocol.
type XMLNamespace string

// WriteResult writes no result element for a nil result.
func (space XMLNamespace) WriteResult(out *Response, action string, result any) error {
	document := struct {
		XMLName   xml.Name
		Result    *NamedElement
		RequestID string `xml:"ResponseMetadata>RequestId"`
	}{XMLName: xml.Name{Space: string(space), Local: action + "Response"}, RequestID: out.RequestID}
	if result != nil {
		document.Result = &NamedElement{action + "Result", result}
	}
	return writeXML(out, document)
}

// WriteError writes a refusal.
func (space XMLNamespace) WriteError(out *Response, e *Error) {
	_ = writeXML(out, struct {
		XMLName   xml.Name
		Type      string `xml:"Error>Type"`
		Code      string `xml:"Error>Code"`
		Message   string `xml:"Error>Message"`
		RequestID string `xml:"RequestId"`
	}{xml.Name{Space: string(space), Local: "ErrorResponse"}, e.Fault(), e.Code, e.Message, out.RequestID})
}

func writeXML(out *Response, v any) error {
	out.Header.Set("Content-Type", "text/xml")
	out.Body.WriteString(xml.Header)
	return xml.NewEncoder(out.Body).Encode(v)
}

// NamedElement is an element whose name is not known until it is written.
type NamedElement struct {
	Name    string
	Content any
}

func (n NamedElement) MarshalXML(e *xml.Encoder, _ xml.StartElement) error {
	return e.EncodeElement(n.Content, xml.StartElement{Name: xml.Name{Local: n.Name}})
}

// Named is a map that the Query protocol spells as a list of Name and Value.
type Named[V any] map[string]V

func (m Named[V]) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return EncodePairs(e, start, "Name", m)
}

// EncodePairs writes an element for each entry of a map, with its key under keyElement.
func EncodePairs[V any](e *xml.Encoder, start xml.StartElement, keyElement string, m map[string]V) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pair := struct {
			Key   NamedElement
			Value V
		}{NamedElement{keyElement, key}, m[key]}
		if err := e.EncodeElement(pair, start); err != nil {
			return err
		}
	}
	return nil
}
