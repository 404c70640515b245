// Package sqs holds the rules for what an SQS message may carry, which the door and the bridge both keep.
package sqs

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// AWS's limits.
const (
	MaxBatchEntries       = 10
	MaxAttributes         = 10
	MaxAttributeNameBytes = 256
	MaxNameBytes          = 80
	MaxTokenBytes         = 128
)

// BodyEncodingAttribute marks a body that stands for something else, since one must be text and not empty.
const BodyEncodingAttribute = "waybill-body-encoding"

// The message attributes that stand for an event's own fields.
const (
	TypeAttribute        = "waybill-type"
	VersionAttribute     = "waybill-version"
	ContentTypeAttribute = "content-type"
)

// IsName reports whether s may be a batch entry's id, or a queue's name less any ".fifo".
func IsName(s string) bool {
	return s != "" && len(s) <= MaxNameBytes && !strings.ContainsFunc(s, outsideName)
}

func outsideName(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	return !letter && (r < '0' || r > '9') && r != '-' && r != '_'
}

// IsAttributeName reports whether a message attribute may have that name.
func IsAttributeName(name string) bool {
	lower := strings.ToLower(name)
	if len(name) > MaxAttributeNameBytes || strings.HasPrefix(lower, "aws.") || strings.HasPrefix(lower, "amazon.") {
		return false
	}
	for part := range strings.SplitSeq(name, ".") {
		if part == "" || strings.ContainsFunc(part, outsideName) {
			return false
		}
	}
	return true
}

// IsToken reports whether s may be a group, deduplication or receive attempt id.
func IsToken(s string) bool {
	return s != "" && len(s) <= MaxTokenBytes && !strings.ContainsFunc(s, func(r rune) bool { return r < '!' || r > '~' })
}

// AsToken gives a digest in place of an id that SQS does not allow. An empty id stays empty.
func AsToken(id string) string {
	if id == "" || IsToken(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])
}

// IsText reports whether SQS can carry s, whose characters are those of XML 1.0.
func IsText(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
	}
	return utf8.ValidString(s) && !strings.Contains(s, "\uFFFE") && !strings.Contains(s, "\uFFFF")
}
