package push

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/protocol/webhook"
)

const (
	// The status decides an attempt. The body is read only for the excerpt and to keep the
	// connection, so it gets little room and little time.
	maxReplyBytes = 64 << 10
	maxReplyWait  = 500 * time.Millisecond
)

func (e *endpoint) outcomeOf(response *http.Response) ledger.Outcome {
	if response.StatusCode/100 == 2 {
		readReply(io.Discard, response)
		duplicate := strings.EqualFold(response.Header.Get(webhook.HeaderDuplicate), "true")
		return ledger.Outcome{Action: ledger.Ack, Status: response.StatusCode, Duplicate: duplicate}
	}
	var reply strings.Builder
	readReply(&reply, response)
	return ledger.Outcome{
		Action: ledger.Nack, Class: e.classOf(response.StatusCode), Status: response.StatusCode,
		Excerpt: reply.String(), RetryAfter: retryAfter(response.Header, time.Now()),
	}
}

func readReply(to io.Writer, response *http.Response) {
	if response.ContentLength == 0 {
		return
	}
	giveUp := time.AfterFunc(maxReplyWait, func() { response.Body.Close() })
	defer giveUp.Stop()
	_, _ = io.Copy(to, io.LimitReader(response.Body, maxReplyBytes)) // whatever came is enough
}

func (e *endpoint) classOf(status int) ledger.Class {
	if class, ok := e.classes[status]; ok {
		return class
	}
	switch status {
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return ledger.Timeout
	case http.StatusTooManyRequests:
		return ledger.RateLimited
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return ledger.Auth
	case http.StatusGone:
		return ledger.Gone
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return ledger.InvalidPayload
	}
	if status >= 500 {
		return ledger.Unavailable
	}
	return ledger.Rejected
}

// retryAfter reads either form of Retry-After. The engine caps it.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	// Past 32 bits ParseUint gives its largest value, which still fits a Duration.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	return max(at.Sub(now), 0)
}
