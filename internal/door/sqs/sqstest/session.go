// Package sqstest holds scenarios that any SQS endpoint should pass, written from AWS's
// documentation and driven by AWS's Go SDK, and the helpers they are written with.
package sqstest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
)

// Patience is how long a test waits for what should happen at once.
const Patience = 20 * time.Second

// Scenario is one behaviour.
type Scenario struct {
	Name string
	Run  func(*Session)
}

// Scenarios need a few seconds to pass, at most.
func Scenarios() []Scenario {
	return slices.Concat(queueScenarios, messageScenarios, fifoScenarios, redriveScenarios, permissionScenarios, refusalScenarios())
}

// NewClient returns a client that reads no settings from the machine and never retries.
func NewClient(url, accessKey, secret string) *sqs.Client {
	return sqs.New(sqs.Options{
		BaseEndpoint: &url, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secret, ""),
	})
}

// T is the part of testing.T that a session uses.
type T interface {
	Context() context.Context
	Helper()
	Fatalf(format string, args ...any)
}

// Session is a test and its endpoint. Its helpers end the test on any error.
type Session struct {
	T
	Client *sqs.Client
	// Pass lets time go by for the endpoint.
	Pass func(time.Duration)
}

// Attributes are a queue's.
type Attributes = map[string]string

// Must is for the two results of a call that has to succeed.
func (s *Session) Must(_ any, err error) {
	s.Helper()
	s.OK(err)
}

// OK wants no error.
func (s *Session) OK(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// Equal compares deeply.
func (s *Session) Equal(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

// Refused wants an error with AWS's code.
func (s *Session) Refused(err error, code string) {
	s.Helper()
	if refusal, ok := errors.AsType[smithy.APIError](err); !ok || refusal.ErrorCode() != code {
		s.Fatalf("got %.300v, want the error %s", err, code)
	}
}

// Eventually waits for a condition that nothing signals.
func (s *Session) Eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("never happened: %s", what)
		}
	}
}

// Err keeps the error of a call's two results.
func Err(_ any, err error) error { return err }
