package auth

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
)

// Limits on a user.
const (
	MaxNameBytes   = 128
	MaxSecretBytes = 1024
)

// Anonymous is the name of a caller who gives none to a server with no users.
const Anonymous = "anonymous"

// Users is a set of users. An empty or nil one is open: it takes any credentials, or none, as an
// admin of all namespaces. A set that is not open never becomes so, which is what makes it safe to
// ask Open first and check credentials afterwards.
type Users struct {
	mu sync.RWMutex
	// An account never changes once it is listed, since callers keep pointers into it.
	accounts []account
}

// account holds a digest because comparing secrets themselves would reveal their length.
type account struct {
	user   User
	digest [sha256.Size]byte
}

// NewUsers returns the set, or the first error of Add.
func NewUsers(users ...User) (*Users, error) {
	set := &Users{}
	for _, u := range users {
		if err := set.Add(u); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// Add checks a user and adds them. It must not be called once the set is in use.
func (s *Users) Add(u User) error {
	if err := s.check(u); err != nil {
		return fmt.Errorf("user %q: %w", u.Name, err)
	}
	u.Namespace = cmp.Or(u.Namespace, DefaultNamespace)
	u.latest = new(atomic.Pointer[User])
	u.latest.Store(&u)
	s.accounts = append(s.accounts, account{user: u, digest: sha256.Sum256([]byte(u.Secret))})
	return nil
}

// Replace gives the set the users of next, all at once, while it is in use.
func (s *Users) Replace(next *Users) error {
	accounts := slices.Clone(next.current())
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(accounts) == 0 && len(s.accounts) > 0 {
		return errors.New("no user is left, which would let anyone in")
	}
	succeed(s.accounts, accounts)
	s.accounts = accounts
	return nil
}

// succeed makes each user of old answer from now on as their successor in next does, or with no rights
// if they have none. The accounts of next must not be listed yet.
func succeed(old, next []account) {
	left := make(map[string]*User, len(old))
	for i := range old {
		left[old[i].user.Name] = &old[i].user
	}
	for i := range next {
		u := &next[i].user
		u.latest = new(atomic.Pointer[User])
		if before := left[u.Name]; before != nil && before.Namespace == u.Namespace {
			u.latest = before.latest
			delete(left, u.Name)
		}
		u.latest.Store(u)
	}
	for _, gone := range left {
		gone.latest.Store(&User{Name: gone.Name, Namespace: gone.Namespace})
	}
}

func (s *Users) current() []account {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.accounts
}

func (s *Users) check(u User) error {
	switch {
	case u.Name == "" || len(u.Name) > MaxNameBytes || strings.ContainsFunc(u.Name, splitsCredentials):
		return fmt.Errorf("a name has 1 to %d bytes, and no space, colon, comma or slash", MaxNameBytes)
	case s.byName(u.Name) != nil:
		return errors.New("the name is used twice")
	case u.Secret == "" || len(u.Secret) > MaxSecretBytes || strings.ContainsFunc(u.Secret, unicode.IsControl):
		return fmt.Errorf("a secret is one line of 1 to %d bytes", MaxSecretBytes)
	case u.Roles&AnyRole == 0 && len(u.Grants) == 0:
		return fmt.Errorf("give a grant or at least one role: %s", AnyRole)
	case u.Namespace == AllNamespaces && u.Roles&Admin == 0:
		return errors.New("only an admin may be given all namespaces")
	}
	if other := s.bySecret(u.Secret); other != nil {
		return fmt.Errorf("user %q has the same secret, so a bearer token could not tell them apart", other.Name)
	}
	return ValidateGrants(u.Grants)
}

// splitsCredentials reports the characters that basic auth and SigV4 use as separators.
func splitsCredentials(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune(":,/", r)
}

// Open reports whether there are no users, so that any credentials are accepted.
func (s *Users) Open() bool { return len(s.current()) == 0 }

// Basic checks a name and a secret, as in basic auth and SASL PLAIN.
func (s *Users) Basic(name, secret string) (*User, error) {
	if s.Open() {
		return guest(name), nil
	}
	if u := s.bySecret(secret); u != nil && u.Name == name {
		return u, nil
	}
	return nil, ErrUnauthenticated
}

// Bearer finds the user whose secret the token is.
func (s *Users) Bearer(token string) (*User, error) {
	if s.Open() {
		return guest(""), nil
	}
	if u := s.bySecret(token); u != nil {
		return u, nil
	}
	return nil, ErrUnauthenticated
}

// Request checks an HTTP request's Authorization header, basic or bearer.
func (s *Users) Request(r *http.Request) (*User, error) {
	if name, secret, ok := r.BasicAuth(); ok {
		return s.Basic(name, secret)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return s.Bearer(strings.TrimLeft(token, " "))
}

// Lookup finds a user without checking anything, for SigV4 and SCRAM, where the caller verifies a
// proof against User.Secret. An open set gives a user with no secret, and there is nothing to verify.
func (s *Users) Lookup(name string) (*User, error) {
	if s.Open() {
		return guest(name), nil
	}
	if u := s.byName(name); u != nil {
		return u, nil
	}
	return nil, ErrUnauthenticated
}

// List returns the users in the order in which they were added.
func (s *Users) List() []*User {
	accounts := s.current()
	users := make([]*User, len(accounts))
	for i := range accounts {
		users[i] = &accounts[i].user
	}
	return users
}

func (s *Users) byName(name string) *User {
	accounts := s.current()
	if i := slices.IndexFunc(accounts, func(a account) bool { return a.user.Name == name }); i >= 0 {
		return &accounts[i].user
	}
	return nil
}

// bySecret looks at every account, so its time says nothing about the secrets.
func (s *Users) bySecret(secret string) *User {
	accounts, digest := s.current(), sha256.Sum256([]byte(secret))
	found := -1
	for i := range accounts {
		found = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], accounts[i].digest[:]), i, found)
	}
	if found < 0 {
		return nil
	}
	return &accounts[found].user
}

func guest(name string) *User {
	if name == "" || len(name) > MaxNameBytes {
		name = Anonymous
	}
	return &User{Name: name, Namespace: AllNamespaces, Roles: AnyRole}
}
