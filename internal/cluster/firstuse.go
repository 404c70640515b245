package cluster

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"sync/atomic"
)

// firstUse is the response to a request for a namespace that does not exist yet. Only the door
// knows whether the request creates it, and a new namespace may go to any node. So the door runs
// here, and its answer is dropped if the namespace turns out to be another node's.
type firstUse struct {
	http.ResponseWriter
	elsewhere atomic.Bool
}

type firstUseKey struct{}

// serveFirstUse reports whether the request was answered. If not, w and r are ready to be forwarded.
func serveFirstUse(local http.Handler, w http.ResponseWriter, r *http.Request) (answered bool) {
	use, header := &firstUse{ResponseWriter: w}, w.Header().Clone()
	var consumed bytes.Buffer // within the door's own limit on a body
	attempt := r.Clone(context.WithValue(r.Context(), firstUseKey{}, use))
	attempt.Body = io.NopCloser(io.TeeReader(r.Body, &consumed))
	local.ServeHTTP(use, attempt)
	if !use.elsewhere.Load() {
		return true
	}
	clear(w.Header())
	maps.Copy(w.Header(), header)
	r.Body = io.NopCloser(io.MultiReader(&consumed, r.Body))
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
