package sqs

import (
	"strings"
	"unicode/utf8"
)

const (
	maxNameBytes  = 80
	maxTokenBytes = 128
)

// isName reports whether s may be a batch entry's id, or a queue's name less any ".fifo".
func isName(s string) bool {
	return s != "" && len(s) <= maxNameBytes && !strings.ContainsFunc(s, outsideName)
}

func outsideName(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	return !letter && (r < '0' || r > '9') && r != '-' && r != '_'
}

// IsToken reports whether s may be a group, deduplication or receive attempt id.
func IsToken(s string) bool {
	return s != "" && len(s) <= maxTokenBytes && !strings.ContainsFunc(s, func(r rune) bool { return r < '!' || r > '~' })
}

func checkToken(parameter, value string) error {
	if value != "" && !IsToken(value) {
		return invalidParameterValue.errorf(
			"Value %s for parameter %s is invalid. Reason: It can only include alphanumeric and punctuation characters, 1 to %d in length.",
			quoted(value), parameter, maxTokenBytes)
	}
	return nil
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

func notText(what string) error {
	return invalidMessageContents.errorf(
		"%s has a character outside the allowed set: #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF.", what)
}
