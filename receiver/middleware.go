package receiver

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"net/http"

	"waybill/client"
)

// maxAnswerBytes is as much of an answer as Waybill reads.
const maxAnswerBytes = 64 << 10

var errNotAccepted = errors.New("the handler's status is not 2xx")

// Middleware serves pushes with next, once for each delivery. It refuses a request that v does
// not verify, and answers a repeat as a duplicate; next sees neither.
//
// next makes its writes through [Tx]. They are committed if its status is 2xx, and rolled back if
// it is not or next panics. Its answer is held until then, and a failed commit replaces it by a 503.
func (k *Keys) Middleware(v *Verifier, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := v.Verify(r)
		if err != nil {
			answer(w, err)
			return
		}
		held := &heldAnswer{header: http.Header{}}
		err = k.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
			next.ServeHTTP(held, r.WithContext(context.WithValue(ctx, attemptKey{}, attempt{tx, d})))
			if held.WriteHeader(http.StatusOK); held.status/100 != 2 {
				return errNotAccepted
			}
			return nil
		})(r.Context(), d)
		if err != nil && !errors.Is(err, errNotAccepted) {
			answer(w, err)
			return
		}
		held.release(w)
	})
}

type attemptKey struct{}

type attempt struct {
	tx       *sql.Tx
	delivery *client.Delivery
}

// Tx is the transaction of a request that came through [Keys.Middleware], and nil for any other.
// The handler must not commit it or roll it back.
func Tx(ctx context.Context) *sql.Tx {
	a, _ := ctx.Value(attemptKey{}).(attempt)
	return a.tx
}

// Delivery is what a request that came through [Keys.Middleware] delivers, and nil for any other.
func Delivery(ctx context.Context) *client.Delivery {
	a, _ := ctx.Value(attemptKey{}).(attempt)
	return a.delivery
}

// heldAnswer has no Flush or Unwrap: a 2xx status that left before the commit would settle a
// delivery whose writes could still be lost.
type heldAnswer struct {
	header http.Header
	status int
	body   []byte
}

func (a *heldAnswer) Header() http.Header { return a.header }

func (a *heldAnswer) WriteHeader(status int) {
	if a.status == 0 && status >= http.StatusOK {
		a.status = status
	}
}

func (a *heldAnswer) Write(b []byte) (int, error) {
	a.WriteHeader(http.StatusOK)
	a.body = append(a.body, b[:min(len(b), maxAnswerBytes-len(a.body))]...)
	return len(b), nil
}

func (a *heldAnswer) release(w http.ResponseWriter) {
	a.header.Del("Content-Length") // The body may have been cut.
	maps.Copy(w.Header(), a.header)
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // If the answer is lost, the delivery comes again.
}
