// Package sqs reads from and pushes to an SQS queue.
package sqs

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"

	"waybill/internal/bridge"
	"waybill/internal/protocol/remote"
)

type queue struct {
	*sqs.Client
	url       *string
	transport *http.Transport
}

// newQueue uses no proxy or redirect, which would get round the guard.
// It leaves retries to the caller, whose backoff and records they belong in.
func newQueue(settings *remote.SQS, keys aws.CredentialsProvider, dial bridge.Dial, connections int, maxAnswerBytes int64) (*queue, error) {
	tlsConfig, err := settings.TLS.Config()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: dial, TLSClientConfig: tlsConfig, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: connections, IdleConnTimeout: time.Minute,
	}
	client := sqs.New(sqs.Options{
		BaseEndpoint: new(settings.Endpoint()), Region: settings.SigningRegion(), Retryer: aws.NopRetryer{},
		Credentials: keys,
		HTTPClient: &http.Client{
			Transport:     boundedAnswers{transport, maxAnswerBytes},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	return &queue{Client: client, url: &settings.QueueURL, transport: transport}, nil
}

func (q *queue) Close() { q.transport.CloseIdleConnections() }

// boundedAnswers fails the read of a long answer. The SDK would hold all of it in memory, and
// the admin of any one namespace chooses who answers.
type boundedAnswers struct {
	next     http.RoundTripper
	maxBytes int64
}

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, b.maxBytes)
	}
	return response, err
}

// cause strips the SDK's layers, whose request ids would push it out of an excerpt.
func cause(err error) error {
	if unusable, ok := errors.AsType[identityError](err); ok {
		return unusable
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return fmt.Errorf("%s: %s", refusal.ErrorCode(), refusal.ErrorMessage())
	}
	if long, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the answer is over the limit of %d bytes", long.Limit)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
