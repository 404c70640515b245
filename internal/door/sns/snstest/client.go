// Package snstest holds scenarios that any SNS endpoint should pass, written from AWS's documentation.
// They name actions and parameters as the API does, so any SDK can play them.
package snstest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
)

// Object is the parameters of a call, or its result. Bytes are in base64.
type Object map[string]any

// At follows a path such as "Messages.0.Body", and gives nil if there is nothing there.
func (o Object) At(path string) any {
	var value any = map[string]any(o)
	for name := range strings.SplitSeq(path, ".") {
		list, _ := value.([]any)
		if i, err := strconv.Atoi(name); err == nil && i < len(list) {
			value = list[i]
		} else {
			object, _ := value.(map[string]any)
			value = object[name]
		}
	}
	return value
}

// Text is At for a string.
func (o Object) Text(path string) string {
	text, _ := o.At(path).(string)
	return text
}

// List is At for a list of objects.
func (o Object) List(path string) (all []Object) {
	list, _ := o.At(path).([]any)
	for _, item := range list {
		object, _ := item.(map[string]any)
		all = append(all, object)
	}
	return all
}

// Refusal is an error that the endpoint gave.
type Refusal struct{ Code, Message string }

func (r *Refusal) Error() string { return r.Code + ": " + r.Message }

// Client calls an action of the service "sns" or "sqs".
type Client func(ctx context.Context, service, action string, in Object) (Object, error)

// NewSNS returns AWS's Go client. It reads no settings from the machine, and never retries.
func NewSNS(url, accessKey, secret string) *sns.Client {
	return sns.New(sns.Options{
		BaseEndpoint: &url, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secret, ""),
	})
}

// GoSDK calls through AWS's Go clients. A nil transport is their own.
func GoSDK(url, accessKey, secret string, transport *http.Client) Client {
	options := NewSNS(url, accessKey, secret).Options()
	if transport != nil {
		options.HTTPClient = transport
	}
	clients := map[string]any{"sns": sns.New(options), "sqs": sqs.New(sqs.Options{
		BaseEndpoint: &url, Region: options.Region, Retryer: options.Retryer, Credentials: options.Credentials, HTTPClient: options.HTTPClient,
	})}
	return func(ctx context.Context, service, action string, in Object) (out Object, _ error) {
		method := reflect.ValueOf(clients[service]).MethodByName(action)
		input := reflect.New(method.Type().In(1).Elem())
		if err := convert(in, input.Interface()); err != nil {
			return nil, fmt.Errorf("the parameters of %s: %w", action, err)
		}
		results := method.Call([]reflect.Value{reflect.ValueOf(ctx), input})
		if err, failed := results[1].Interface().(error); failed {
			if refusal, ok := errors.AsType[smithy.APIError](err); ok {
				return nil, &Refusal{refusal.ErrorCode(), refusal.ErrorMessage()}
			}
			return nil, err
		}
		err := convert(results[0].Interface(), &out)
		return out, err
	}
}

func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}
