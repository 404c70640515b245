package awsapi

import (
	"encoding/base64"
	"encoding/xml"
	"regexp"
	"strconv"
	"strings"

	"waybill/internal/protocol/sqs"
)

const maxNumberDigits = 38

// The base types of a message attribute.
const (
	TypeString = "String"
	TypeNumber = "Number"
	TypeBinary = "Binary"
)

// AttributeValue is the value of a message attribute. DataType may end in a label of the
// sender's own, as in Number.float.
type AttributeValue struct {
	DataType    string
	StringValue *string `json:",omitempty" xml:",omitempty"`
	BinaryValue blob    `json:",omitempty" xml:",omitempty"`
	// AWS declares the lists but has never implemented them.
	StringListValues []string `json:",omitempty" xml:"-" query:"StringListValue"`
	BinaryListValues []blob   `json:",omitempty" xml:"-" query:"BinaryListValue"`
}

// blob is bytes, which both protocols spell in base64.
type blob []byte

func (b blob) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return e.EncodeElement(base64.StdEncoding.EncodeToString(b), start)
}

// NewAttributeValue puts the value where its type has it.
func NewAttributeValue(dataType string, value []byte) AttributeValue {
	v := AttributeValue{DataType: dataType}
	if v.BaseType() == TypeBinary {
		v.BinaryValue = value
	} else {
		v.StringValue = new(string(value))
	}
	return v
}

// BaseType is DataType without its label.
func (v *AttributeValue) BaseType() string {
	base, _, _ := strings.Cut(v.DataType, ".")
	return base
}

// Bytes is the value, whatever its type.
func (v *AttributeValue) Bytes() []byte {
	if v.BaseType() == TypeBinary {
		return v.BinaryValue
	}
	if v.StringValue == nil {
		return nil
	}
	return []byte(*v.StringValue)
}

// CheckAttributes checks the names and values of at most limit attributes.
func CheckAttributes(attributes Named[AttributeValue], limit int) error {
	if len(attributes) > limit {
		return InvalidParameterValue.Errorf("Number of message attributes [%d] exceeds the allowed maximum [%d].", len(attributes), limit)
	}
	for name, value := range attributes {
		if !sqs.IsAttributeName(name) {
			return InvalidParameterValue.Errorf("The message attribute name %s is invalid. Reason: It has 1 to %d alphanumeric characters, "+
				"hyphens, underscores and single inner periods, and does not start with AWS. or Amazon.", Quoted(name), sqs.MaxAttributeNameBytes)
		}
		if err := value.Check(name); err != nil {
			return err
		}
	}
	return nil
}

// Check holds a value to its type.
func (v *AttributeValue) Check(name string) error {
	refuse := func(reason string) error {
		return InvalidParameterValue.Errorf("The message attribute %s %s.", Quoted(name), reason)
	}
	switch base := v.BaseType(); {
	case base != TypeString && base != TypeNumber && base != TypeBinary,
		len(v.DataType) > sqs.MaxAttributeNameBytes, !sqs.IsText(v.DataType):
		return refuse("has an invalid message attribute type, the set of supported type prefixes is Binary, Number, and String")
	case len(v.StringListValues)+len(v.BinaryListValues) > 0:
		return UnsupportedOperation.Errorf("Message attribute list values are not supported.")
	case len(v.Bytes()) == 0:
		return refuse("must contain a non-empty value of type " + base)
	case v.StringValue != nil && *v.StringValue != "" && len(v.BinaryValue) > 0:
		return refuse("must have either a StringValue or a BinaryValue, not both")
	case base == TypeString && !sqs.IsText(*v.StringValue):
		return NotText("The message attribute " + Quoted(name))
	case base == TypeNumber && !isNumber(*v.StringValue):
		return refuse("must be a number of at most 38 digits, between 10^-128 and 10^126")
	}
	return nil
}

var numberSyntax = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$`)

func isNumber(s string) bool {
	match := numberSyntax.FindStringSubmatch(s)
	if match == nil {
		return false
	}
	digits := strings.Trim(strings.Replace(match[1], ".", "", 1), "0")
	magnitude, _ := strconv.ParseFloat(strings.TrimLeft(s, "+-"), 64)
	return digits == "" || len(digits) <= maxNumberDigits && 1e-128 <= magnitude && magnitude <= 1e126
}

// AttributesSize counts what AWS counts towards a message's size.
func AttributesSize(attributes Named[AttributeValue]) (bytes int) {
	for name, value := range attributes {
		bytes += len(name) + len(value.DataType) + len(value.Bytes())
	}
	return bytes
}
