package awsapi

import (
	"strings"
	"unicode/utf8"

	"waybill/internal/protocol/sqs"
)

// AWS's limits on the tags of a queue or a topic.
const (
	MaxTags          = 50
	MaxTagKeyRunes   = 128
	MaxTagValueRunes = 256
)

// IsTag reports whether a key and a value are text within those limits.
func IsTag(key, value string) bool {
	return key != "" && utf8.RuneCountInString(key) <= MaxTagKeyRunes && utf8.RuneCountInString(value) <= MaxTagValueRunes &&
		sqs.IsText(key) && sqs.IsText(value)
}

// TagsIn returns the tags that a door keeps among some notes, under a prefix.
func TagsIn(notes map[string]string, prefix string) map[string]string {
	all := map[string]string{}
	for name, value := range notes {
		if key, ok := strings.CutPrefix(name, prefix); ok {
			all[key] = value
		}
	}
	return all
}
