package cluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"waybill/internal/broker/errs"
)

// firstUse is the response to a request for a namespace that does not exist yet. Only the door
// knows whether the request creates it, and a new namespace may go to any node. So the door runs
// here, and its answer is dropped if the namespace turns out to be another node's.
type firstUse struct {
	http.ResponseWriter
	elsewhere atomic.Bool
}

type firstUseKey struct{}

// maxKeptBytes bounds the copies of all the first uses in flight, which are outside the doors' memory budget.
const maxKeptBytes = 8 << 20

var errFirstUseTooLarge = fmt.Errorf("%w: the namespace has just been made on another node", errs.ErrUnavailable)

// keptBody is what the door has read of a body, unless that outgrew the room that was left.
type keptBody struct {
	bytes.Buffer
	room     *semaphore.Weighted
	outgrown bool
}

func (k *keptBody) Write(p []byte) (int, error) {
	if k.outgrown = k.outgrown || !k.room.TryAcquire(int64(len(p))); k.outgrown {
		return len(p), nil
	}
	return k.Buffer.Write(p)
}

// serveFirstUse reports whether the request was answered. If not, w and r are ready to be forwarded.
func (n *Node) serveFirstUse(front Frontage, local http.Handler, w http.ResponseWriter, r *http.Request) (answered bool) {
	use, header := &firstUse{ResponseWriter: w}, w.Header().Clone()
	consumed := &keptBody{room: n.keptRoom}
	defer func() { n.keptRoom.Release(int64(consumed.Len())) }()
	attempt := r.Clone(context.WithValue(r.Context(), firstUseKey{}, use))
	attempt.Body = io.NopCloser(io.TeeReader(r.Body, consumed))
	local.ServeHTTP(use, attempt)
	if !use.elsewhere.Load() {
		return true
	}
	clear(w.Header())
	maps.Copy(w.Header(), header)
	if consumed.outgrown {
		front.WriteError(w, r, errFirstUseTooLarge)
		return true
	}
	r.Body = io.NopCloser(io.MultiReader(&consumed.Buffer, r.Body))
	return false
}

// noteElsewhere is called when a door is told that another node owns its namespace.
func noteElsewhere(ctx context.Context) {
	if use, ok := ctx.Value(firstUseKey{}).(*firstUse); ok {
		use.elsewhere.Store(true)
	}
}

func (u *firstUse) WriteHeader(status int) {
	if !u.elsewhere.Load() {
		u.ResponseWriter.WriteHeader(status)
	}
}

func (u *firstUse) Write(p []byte) (int, error) {
	if u.elsewhere.Load() {
		return len(p), nil
	}
	return u.ResponseWriter.Write(p)
}

// Unwrap lets the door set deadlines.
func (u *firstUse) Unwrap() http.ResponseWriter { return u.ResponseWriter }
