package push

import (
	"context"
	"encoding/json"
	"runtime"
	"strings"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/expression"
)

// transformFailure is an invalid payload: another attempt would fail in the same way.
type transformFailure struct{ reason error }

func (f transformFailure) Error() string { return "push.transform failed: " + f.reason.Error() }
func (f transformFailure) Unwrap() error { return errs.ErrInvalid }

// Transforming is the Composer of a push's transform, and nil if it has none.
func Transforming(p *catalog.Push) Composer {
	if p.Transform == "" {
		return nil
	}
	transform, unusable := expression.CompileTransform(p.Transform)
	fixesType := false
	for name := range p.Headers {
		fixesType = fixesType || strings.EqualFold(name, "Content-Type")
	}
	// More at once would be no faster, and each may build megabytes on its way.
	running := make(chan struct{}, runtime.GOMAXPROCS(0))
	return func(ctx context.Context, d *delivery.Delivery) (Payload, error) {
		if unusable != nil {
			return Payload{}, unusable
		}
		// With a body it would no longer delete its key.
		if d.Event.Tombstone() {
			return Payload{ContentType: d.Event.ContentType}, nil
		}
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
		case <-ctx.Done():
			return Payload{}, ctx.Err()
		}
		body, isText, err := transform.Apply(d.Event)
		switch {
		case err != nil:
			return Payload{}, transformFailure{err}
		case fixesType:
			return Payload{Body: body}, nil
		case isText && !isJSONDocument(body):
			return Payload{Body: body, ContentType: "text/plain; charset=utf-8"}, nil
		}
		return Payload{Body: body, ContentType: "application/json"}, nil
	}
}

func isJSONDocument(text []byte) bool {
	return len(text) > 0 && (text[0] == '{' || text[0] == '[') && json.Valid(text)
}
