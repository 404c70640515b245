package dashboard

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"
)

// maxSubmissions is how many forms are remembered, in all namespaces together.
const maxSubmissions = 1000

// submissions makes a second click on a button report what the first did, and do nothing itself.
// A form takes part by having a field "once", which differs each time that it asks a new question.
type submissions struct {
	mu     sync.Mutex
	byForm map[formID]*submission
	// order is a ring, in which the next to be forgotten is at next.
	order [maxSubmissions]formID
	next  int
}

type formID [sha256.Size]byte

type submission struct {
	// mu makes the second click wait for the first.
	mu sync.Mutex
	// result is empty until the action has succeeded, so one that failed can be tried again.
	result Redirect
}

func (s *submissions) serve(v *Visit, serve func(*Visit) (any, error)) (any, error) {
	r := v.request
	if r.Method != http.MethodPost || v.Param("once") == "" {
		return serve(v)
	}
	first := s.find(sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", v.namespace, v.User.Name, r.URL.Path, r.Form.Encode())))
	first.mu.Lock()
	defer first.mu.Unlock()
	if first.result != "" {
		return first.result, nil
	}
	result, err := serve(v)
	if err == nil {
		first.result, _ = result.(Redirect)
	}
	return result, err
}

func (s *submissions) find(id formID) *submission {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byForm[id] == nil {
		delete(s.byForm, s.order[s.next])
		s.byForm[id], s.order[s.next], s.next = new(submission), id, (s.next+1)%maxSubmissions
	}
	return s.byForm[id]
}
