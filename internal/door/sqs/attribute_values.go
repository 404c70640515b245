package sqs

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"waybill/internal/protocol/sqs"
)

func oneOf(choices ...string) func(string) (string, error) {
	return func(value string) (string, error) {
		for _, choice := range choices {
			if strings.EqualFold(value, choice) {
				return choice, nil
			}
		}
		return "", fmt.Errorf("it must be %s", strings.Join(choices, " or "))
	}
}

func numberBetween(least, most int) func(string) (string, error) {
	return func(value string) (string, error) {
		n, err := parseBetween(value, least, most)
		return strconv.Itoa(n), err
	}
}

func parseBetween(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("it must be an integer from %d to %d", least, most)
	}
	return n, nil
}

func normalPolicy(value string) (string, error) {
	if value != "" && (len(value) > maxPolicyBytes || !sqs.IsText(value) || !json.Valid([]byte(value))) {
		return "", fmt.Errorf("it must be JSON of at most %d bytes", maxPolicyBytes)
	}
	return value, nil
}

func normalKeyID(value string) (string, error) {
	if len(value) > maxKeyIDBytes || !sqs.IsText(value) {
		return "", fmt.Errorf("it must be text of at most %d bytes", maxKeyIDBytes)
	}
	return value, nil
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func wholeSeconds(d time.Duration) string { return decimal(int64((d + time.Second - 1) / time.Second)) }

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
