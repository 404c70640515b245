// Package archive reaches S3-compatible object storage. It holds named objects, and does not know what is in them.
package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"waybill/internal/base/wait"
)

// ErrReadOnly is the answer to a put or a delete in a bucket that was opened only to be read.
var ErrReadOnly = errors.New("this server does not write to the archive")

// Options tune a bucket. With the zero value, the standard AWS_ variables say how to reach it.
type Options struct {
	ReadOnly bool
	// Endpoint, if set, is used with these keys, and nothing is taken from the environment.
	Endpoint, AccessKey, SecretKey string
}

// Bucket is the objects under one prefix. Names are relative to that, and have slashes between their parts.
// Each call is tried a few times and has a time limit. For a missing object it gives fs.ErrNotExist, and for wrong bytes fs.ErrInvalid.
type Bucket struct {
	client       *s3.Client
	name, prefix string
	readOnly     bool

	requests, failures, sentBytes, receivedBytes atomic.Int64
}

// ParseURL splits s3://BUCKET/PREFIX. Its error does not quote the URL, in which someone may have put keys.
func ParseURL(text string) (bucket, prefix string, _ error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || u.Port() != "" || u.RawQuery != "" || u.Fragment != "" {
		return "", "", errors.New("an archive's URL must look like s3://BUCKET/PREFIX: the keys, the region and the endpoint go in the AWS_ variables")
	}
	if prefix = strings.Trim(path.Clean("/"+u.Path), "/"); prefix != "" {
		prefix += "/"
	}
	return u.Host, prefix, nil
}

// Canonical gives a URL as its Bucket would print it.
func Canonical(url string) (string, error) {
	name, prefix, err := ParseURL(url)
	if err != nil {
		return "", err
	}
	return (&Bucket{name: name, prefix: prefix}).String(), nil
}

// Open sends no request, so a server can start while its archive is down.
func Open(ctx context.Context, url string, opts Options) (*Bucket, error) {
	name, prefix, err := ParseURL(url)
	if err != nil {
		return nil, err
	}
	settings := aws.Config{BaseEndpoint: &opts.Endpoint, Credentials: credentials.NewStaticCredentialsProvider(opts.AccessKey, opts.SecretKey, "")}
	if opts.Endpoint == "" {
		if settings, err = config.LoadDefaultConfig(ctx); err != nil {
			return nil, fmt.Errorf("read the AWS settings for the archive: %w", err)
		}
	}
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region, o.UsePathStyle = cmp.Or(o.Region, "us-east-1"), o.BaseEndpoint != nil
		// The SDK's retries would not cover a reply that is cut short or wrong.
		o.Retryer, o.RetryMaxAttempts, o.Logger = aws.NopRetryer{}, 0, logging.Nop{}
		// A put is verified by reading it back, which every store supports. Hashing it too would cost more than sending it.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
		if client, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			o.HTTPClient = client.WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = 32 })
		}
	})
	return &Bucket{client: client, name: name, prefix: prefix, readOnly: opts.ReadOnly}, nil
}

// String is the bucket's URL, which ends in a slash.
func (b *Bucket) String() string { return "s3://" + b.name + "/" + b.prefix }

// ReadOnly reports whether puts and deletes are refused.
func (b *Bucket) ReadOnly() bool { return b.readOnly }

// Traffic counts attempts, and the bytes of those that succeeded.
type Traffic struct{ Requests, Failures, SentBytes, ReceivedBytes int64 }

// Traffic is since the bucket was opened.
func (b *Bucket) Traffic() Traffic {
	return Traffic{b.requests.Load(), b.failures.Load(), b.sentBytes.Load(), b.receivedBytes.Load()}
}

const (
	attempts   = 4
	firstPause = 50 * time.Millisecond
	// An attempt has answerTimeout, and the time that its bytes take at slowestBytesPerSecond.
	answerTimeout         = 10 * time.Second
	slowestBytesPerSecond = 256 << 10
)

func timeFor(bytes int64) time.Duration {
	return answerTimeout + time.Duration(bytes/slowestBytesPerSecond)*time.Second
}

// try repeats an exchange of about that many bytes until it succeeds, is refused, or has failed too often.
func (b *Bucket) try(ctx context.Context, verb, name string, bytes int64, exchange func(context.Context) error) error {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 3*pause {
		limited, cancel := context.WithTimeout(ctx, timeFor(bytes))
		b.requests.Add(1)
		err := exchange(limited)
		if cancel(); err == nil {
			return nil
		}
		final, err := classify(err)
		if !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			b.failures.Add(1)
		}
		if final || attempt == attempts || !wait.Sleep(ctx, pause) {
			return fmt.Errorf("%s %s%s: %w", verb, b, name, cmp.Or(ctx.Err(), err))
		}
	}
}
