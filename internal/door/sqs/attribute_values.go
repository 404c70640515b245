package sqs

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"waybill/internal/protocol/sqs"
)

func normalPolicy(value string) (string, error) {
	if value != "" && (len(value) > maxPolicyBytes || !sqs.IsText(value) || !json.Valid([]byte(value))) {
		return "", fmt.Errorf("it must be JSON of at most %d bytes", maxPolicyBytes)
	}
	return value, nil
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func wholeSeconds(d time.Duration) string { return decimal(int64((d + time.Second - 1) / time.Second)) }

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
