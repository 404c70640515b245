package awsapi

import (
	"fmt"
	"strconv"
	"strings"

	"waybill/internal/protocol/sqs"
)

// A Normalizer checks the value of a queue's or a topic's attribute, and gives its usual spelling.
// Its error is the reason that the value is invalid.
type Normalizer func(value string) (string, error)

// OneOf takes any of the choices, in any letter case.
func OneOf(choices ...string) Normalizer {
	return func(value string) (string, error) {
		for _, choice := range choices {
			if strings.EqualFold(value, choice) {
				return choice, nil
			}
		}
		return "", fmt.Errorf("it must be %s", strings.Join(choices, " or "))
	}
}

// NumberBetween takes what ParseBetween does.
func NumberBetween(least, most int) Normalizer {
	return func(value string) (string, error) {
		n, err := ParseBetween(value, least, most)
		return strconv.Itoa(n), err
	}
}

// ParseBetween reads an integer from least to most, both included.
func ParseBetween(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("it must be an integer from %d to %d", least, most)
	}
	return n, nil
}

// TextUpTo takes what XML can carry.
func TextUpTo(bytes int) Normalizer {
	return func(value string) (string, error) {
		if len(value) > bytes || !sqs.IsText(value) {
			return "", fmt.Errorf("it must be text of at most %d bytes", bytes)
		}
		return value, nil
	}
}
