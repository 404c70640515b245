package sqs

import (
	"crypto/md5"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"

	"waybill/internal/door/common/awsapi"
)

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
		if value.BaseType() == awsapi.TypeBinary {
			b = append(b, 2)
		} else {
			b = append(b, 1)
		}
		field(value.Bytes())
	}
	return md5Hex(b)
}

func md5Hex(b []byte) string {
	sum := md5.Sum(b)
	return hex.EncodeToString(sum[:])
}
