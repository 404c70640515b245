package sqs

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"unicode/utf8"

	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/jsoncheck"
)

// jsonProtocol is what the SDKs have spoken since late 2023.
type jsonProtocol struct{}

func (jsonProtocol) parse(r *http.Request, body []byte) (string, func(any) error, error) {
	action := strings.TrimPrefix(r.Header.Get(awsapi.TargetHeader), "AmazonSQS.")
	return action, func(input any) error {
		if len(body) == 0 {
			return nil
		}
		if _, tooMany := jsoncheck.TooManyValues(body, awsapi.MaxParameters); tooMany {
			return awsapi.ErrTooManyParameters
		}
		err := json.Unmarshal(markBrokenText(body), input)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return awsapi.MalformedInput.Errorf("The request has the wrong type of value at %s.", quoted(wrong.Field))
		} else if err != nil {
			return awsapi.MalformedInput.Errorf("The request is not valid JSON: %v.", err)
		}
		return nil
	}, nil
}

// markBrokenText turns bytes that are not UTF-8, and halves of surrogate pairs, into U+FFFF, which
// SQS forbids. Left to the decoder they would become U+FFFD, and a changed message would be stored.
func markBrokenText(body []byte) []byte {
	if !utf8.Valid(body) {
		body = bytes.ToValidUTF8(body, []byte("\uFFFF"))
	}
	for half := jsoncheck.FromHalfCharacter(body); half != nil; half = jsoncheck.FromHalfCharacter(half) {
		copy(half, `\uFFFF`)
	}
	return body
}

func (jsonProtocol) WriteResult(out *awsapi.Response, _ string, result any) error {
	if result == nil {
		result = struct{}{}
	}
	return writeJSON(out, result)
}

func (jsonProtocol) WriteError(out *awsapi.Response, e *awsapi.Error) {
	out.Header.Set("X-Amzn-Query-Error", e.Code+";"+e.Fault())
	_ = writeJSON(out, map[string]string{"__type": "com.amazonaws.sqs#" + e.Shape, "message": e.Message})
}

func writeJSON(out *awsapi.Response, v any) error {
	out.Header.Set("Content-Type", "application/x-amz-json-1.0")
	encoder := json.NewEncoder(out.Body)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}
