package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
)

// watch is in the context of a request. Its credentials may be checked several times on the way to its
// handler, and count once.
type watch struct {
	end           context.CancelCauseFunc
	retry         error
	failed, known sync.Once
	stop          func() bool
}

type watchKey struct{}

// Watch gives each request what a connection has at the other doors: its login is paced, and its context
// ends with that login. If only a right was lost, the cause wraps retry, since the request may still be allowed.
func Watch(next http.Handler, retry error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end := context.WithCancelCause(r.Context())
		watched := &watch{end: end, retry: retry}
		defer watched.finish()
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, watchKey{}, watched)))
	})
}

func (w *watch) finish() {
	w.known.Do(func() {})
	if w.stop != nil {
		w.stop()
	}
	w.end(nil)
}

// Attempted takes the outcome of checking a request's credentials, which is nil if they were wrong.
// It does nothing outside Watch.
func (s *Users) Attempted(r *http.Request, user *User) {
	w, watched := r.Context().Value(watchKey{}).(*watch)
	switch {
	case !watched:
	case user == nil:
		w.failed.Do(func() { s.Pace(r.Context(), r.RemoteAddr, nil) })
	default:
		w.known.Do(func() {
			s.Pace(r.Context(), r.RemoteAddr, user)
			w.stop = context.AfterFunc(user.Login(), func() {
				cause := context.Cause(user.Login())
				if errors.Is(cause, ErrRightsReduced) {
					cause = fmt.Errorf("%w: %w, so ask again", w.retry, cause)
				}
				w.end(cause)
			})
		})
	}
}
