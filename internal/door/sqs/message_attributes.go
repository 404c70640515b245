package sqs

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/xml"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/protocol/sqs"
)

const (
	maxNumberDigits = 38

	typeString = "String"
	typeNumber = "Number"
	typeBinary = "Binary"
)

// attributeValue is the value of a message attribute. DataType may end in a label of the
// sender's own, as in Number.float.
type attributeValue struct {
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

func newAttributeValue(dataType string, value []byte) attributeValue {
	v := attributeValue{DataType: dataType}
	if v.baseType() == typeBinary {
		v.BinaryValue = value
	} else {
		v.StringValue = new(string(value))
	}
	return v
}

func (v *attributeValue) baseType() string {
	base, _, _ := strings.Cut(v.DataType, ".")
	return base
}

func (v *attributeValue) bytes() []byte {
	if v.baseType() == typeBinary {
		return v.BinaryValue
	}
	if v.StringValue == nil {
		return nil
	}
	return []byte(*v.StringValue)
}

func checkAttributes(attributes named[attributeValue]) error {
	if len(attributes) > sqs.MaxAttributes {
		return invalidParameterValue.errorf("Number of message attributes [%d] exceeds the allowed maximum [%d].", len(attributes), sqs.MaxAttributes)
	}
	for name, value := range attributes {
		if !sqs.IsAttributeName(name) {
			return invalidParameterValue.errorf("The message attribute name %s is invalid. Reason: It has 1 to %d alphanumeric characters, "+
				"hyphens, underscores and single inner periods, and does not start with AWS. or Amazon.", quoted(name), sqs.MaxAttributeNameBytes)
		}
		if err := value.check(name); err != nil {
			return err
		}
	}
	return nil
}

func (v *attributeValue) check(name string) error {
	refuse := func(reason string) error {
		return invalidParameterValue.errorf("The message attribute %s %s.", quoted(name), reason)
	}
	switch base := v.baseType(); {
	case base != typeString && base != typeNumber && base != typeBinary,
		len(v.DataType) > sqs.MaxAttributeNameBytes, !sqs.IsText(v.DataType):
		return refuse("has an invalid message attribute type, the set of supported type prefixes is Binary, Number, and String")
	case len(v.StringListValues)+len(v.BinaryListValues) > 0:
		return unsupportedOperation.errorf("Message attribute list values are not supported.")
	case len(v.bytes()) == 0:
		return refuse("must contain a non-empty value of type " + base)
	case v.StringValue != nil && *v.StringValue != "" && len(v.BinaryValue) > 0:
		return refuse("must have either a StringValue or a BinaryValue, not both")
	case base == typeString && !sqs.IsText(*v.StringValue):
		return notText("The message attribute " + quoted(name))
	case base == typeNumber && !isNumber(*v.StringValue):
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

// attributesDigest is the MD5 that SDKs compute for themselves and compare; empty if there is nothing to digest.
func attributesDigest(attributes named[attributeValue]) string {
	if len(attributes) == 0 {
		return ""
	}
	var b []byte
	field := func(value []byte) { b = append(binary.BigEndian.AppendUint32(b, uint32(len(value))), value...) }
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value := attributes[name]
		field([]byte(name))
		field([]byte(value.DataType))
		if value.baseType() == typeBinary {
			b = append(b, 2)
		} else {
			b = append(b, 1)
		}
		field(value.bytes())
	}
	return md5Hex(b)
}

func md5Hex(b []byte) string {
	sum := md5.Sum(b)
	return hex.EncodeToString(sum[:])
}
