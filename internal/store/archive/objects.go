package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
)

var errWrongBytes error = wrongBytes{}

type wrongBytes struct{}

func (wrongBytes) Error() string        { return "the archive returned other bytes than were stored" }
func (wrongBytes) Is(target error) bool { return target == fs.ErrInvalid }

// classify reports whether another attempt would meet the same answer.
func classify(err error) (final bool, _ error) {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		switch refusal.ErrorCode() {
		case "NoSuchKey":
			return true, fs.ErrNotExist
		case "InvalidRange":
			return true, errWrongBytes
		case "RequestTimeout":
			return false, err
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, errors.New(err.Error()) // A file of credentials is missing, which must not pass for the object.
	}
	if reply, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status := reply.HTTPStatusCode()
		return status >= 300 && status < 500 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout, err
	}
	return false, err
}

// Put stores an object, and returns once it has read the same bytes back. After an error the object may exist.
func (b *Bucket) Put(ctx context.Context, name string, content []byte) error {
	if b.readOnly {
		return ErrReadOnly
	}
	return b.try(ctx, "put", name, 2*int64(len(content)), func(ctx context.Context) error {
		_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: new(b.prefix + name), Body: bytes.NewReader(content)})
		if err != nil {
			return err
		}
		b.sentBytes.Add(int64(len(content)))
		b.requests.Add(1)
		return b.read(ctx, name, nil, func(body io.Reader, size int64) error { return compare(body, size, content) })
	})
}

func compare(body io.Reader, size int64, want []byte) error {
	if size != int64(len(want)) {
		return errWrongBytes
	}
	for got := make([]byte, min(len(want), 256<<10)); len(want) > 0; want = want[len(got):] {
		got = got[:min(len(got), len(want))]
		if _, err := io.ReadFull(body, got); err != nil {
			return err
		} else if !bytes.Equal(got, want[:len(got)]) {
			return errWrongBytes
		}
	}
	return nil
}

func (b *Bucket) read(ctx context.Context, name string, byteRange *string, use func(body io.Reader, size int64) error) error {
	reply, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: new(b.prefix + name), Range: byteRange})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	size := aws.ToInt64(reply.ContentLength)
	if err = use(reply.Body, size); err == nil {
		b.receivedBytes.Add(size)
	}
	return err
}

// Get returns a whole object, unless it is larger than maxBytes. If intact is set, an answer that it rejects counts as a failed attempt.
func (b *Bucket) Get(ctx context.Context, name string, maxBytes int64, intact func([]byte) bool) (content []byte, _ error) {
	err := b.try(ctx, "get", name, maxBytes, func(ctx context.Context) error {
		return b.read(ctx, name, nil, func(body io.Reader, size int64) error {
			if size < 0 || size > maxBytes {
				return fmt.Errorf("it has %d bytes, and at most %d were expected", size, maxBytes)
			}
			content = make([]byte, size)
			return fill(content, body, intact)
		})
	})
	if err != nil {
		return nil, err
	}
	return content, nil
}

// ReadAt fills into, which is not empty, from an offset of an object. intact is as for Get.
func (b *Bucket) ReadAt(ctx context.Context, name string, offset int64, into []byte, intact func([]byte) bool) error {
	return b.ReadParts(ctx, name, offset, [][]byte{into}, func(int) bool { return intact == nil || intact(into) })
}

// ReadParts is ReadAt for parts that follow one another, with one request. accept is told of each as it arrives.
// One that it has accepted is not touched again.
func (b *Bucket) ReadParts(ctx context.Context, name string, offset int64, parts [][]byte, accept func(part int) bool) error {
	next, end := 0, offset
	for _, part := range parts {
		end += int64(len(part))
	}
	return b.try(ctx, "get", name, end-offset, func(ctx context.Context) error {
		return b.read(ctx, name, new(fmt.Sprintf("bytes=%d-%d", offset, end-1)), func(body io.Reader, size int64) error {
			if size != end-offset {
				return errWrongBytes
			}
			for ; next < len(parts); next++ {
				if err := fill(parts[next], body, func([]byte) bool { return accept(next) }); err != nil {
					return err
				}
				offset += int64(len(parts[next]))
			}
			return nil
		})
	})
}

func fill(into []byte, body io.Reader, intact func([]byte) bool) error {
	_, err := io.ReadFull(body, into)
	if err == nil && intact != nil && !intact(into) {
		return errWrongBytes
	}
	return err
}

// Delete succeeds if the object is already gone.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	if b.readOnly {
		return ErrReadOnly
	}
	err := b.try(ctx, "delete", name, 0, func(ctx context.Context) error {
		_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: new(b.prefix + name)})
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Object is an entry of a list. A directory has only a name, which ends in a slash.
type Object struct {
	Name     string
	Bytes    int64
	Modified time.Time
}

// List visits, in order of name, the objects whose names start with prefix.
func (b *Bucket) List(ctx context.Context, prefix string, visit func(Object) error) error {
	return b.list(ctx, prefix, nil, visit)
}

// ListDirectory is List for one level of dir, which is empty or ends in a slash. Its directories are not in order with its objects.
func (b *Bucket) ListDirectory(ctx context.Context, dir string, visit func(Object) error) error {
	return b.list(ctx, dir, new("/"), visit)
}

func (b *Bucket) list(ctx context.Context, prefix string, delimiter *string, visit func(Object) error) error {
	const pageBytes = 1 << 20
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: new(b.prefix + prefix), Delimiter: delimiter})
	for pages.HasMorePages() {
		var page *s3.ListObjectsV2Output
		err := b.try(ctx, "list", prefix, pageBytes, func(ctx context.Context) (err error) {
			page, err = pages.NextPage(ctx)
			return err
		})
		if err != nil {
			return err
		}
		var found []Object
		for _, dir := range page.CommonPrefixes {
			found = append(found, Object{Name: aws.ToString(dir.Prefix)})
		}
		for _, o := range page.Contents {
			found = append(found, Object{aws.ToString(o.Key), aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
		}
		for _, o := range found {
			o.Name = strings.TrimPrefix(o.Name, b.prefix)
			if err := visit(o); err != nil {
				return err
			}
		}
	}
	return nil
}
