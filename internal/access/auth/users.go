package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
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
	// MinTokenBytes is the length from which a stored user's secret is also a bearer token. A shorter
	// one is a password: it counts only with its name, and others may have the same.
	MinTokenBytes = 16
)

// Anonymous is the name of a caller who gives none to a server with no users.
const Anonymous = "anonymous"

// Users is a set of users. An empty or nil one is open: it takes any credentials, or none, as an
// admin of all namespaces. A set that is not open never becomes so, which is what makes it safe to
// ask Open first and check credentials afterwards.
type Users struct {
	// OnSlowed, if set before the set is in use, turns Pace on. It is told when an address has failed too often.
	OnSlowed func(address string)

	// roster never changes once it is in use, since callers keep pointers into it.
	roster    atomic.Pointer[roster]
	replacing sync.Mutex
	guests    guests
	pacer     pacer
}

// roster has a *User for each secret that is accepted, whose Secret is that one.
type roster struct {
	// listed and the first of each byName have the present secret.
	listed []*User
	byName map[string][]*User
	// byToken goes by digest, so that the time of a look-up says nothing about the secrets.
	byToken map[[sha256.Size]byte]*User
	closed  bool
}

var noUsers roster

func newRoster() *roster {
	return &roster{byName: map[string][]*User{}, byToken: map[[sha256.Size]byte]*User{}, closed: true}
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
	if err := s.current().check(u); err != nil {
		return fmt.Errorf("user %q: %w", u.Name, err)
	}
	s.KeepClosed()
	s.current().add(u)
	return nil
}

// KeepClosed makes the set ask for credentials even if it has no users. It must not be called once the set is in use.
func (s *Users) KeepClosed() { s.roster.CompareAndSwap(nil, newRoster()) }

func (r *roster) add(u User) {
	u.Namespace = cmp.Or(u.Namespace, DefaultNamespace)
	u.latest = new(atomic.Pointer[User])
	u.latest.Store(&u)
	versions := []*User{&u}
	if u.Previous.Secret != "" {
		earlier := u
		earlier.Secret, earlier.Hash = u.Previous.Secret, u.Previous.Hash
		versions = append(versions, &earlier)
	}
	for _, v := range versions {
		v.login, v.digest = newLogin(), sha256.Sum256([]byte(v.Secret))
		if v.isToken(v.Secret) {
			r.byToken[v.digest] = v
		}
	}
	r.listed, r.byName[u.Name] = append(r.listed, &u), versions
}

func (u *User) isToken(secret string) bool { return !u.Stored || len(secret) >= MinTokenBytes }

// Replace gives the set the users of next, all at once, while it is in use. Logins that are no longer
// good end: see User.Login.
func (s *Users) Replace(next *Users) error {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	switch {
	case next.Open() && s.Open():
		return nil
	case next.Open():
		return errors.New("no user is left, which would let anyone in")
	}
	old, fresh := s.current(), newRoster()
	for _, u := range next.List() {
		fresh.add(*u)
	}
	endLogins := succeed(old, fresh)
	s.roster.Store(fresh)
	endLogins()
	s.guests.dismiss()
	return nil
}

func (s *Users) current() *roster {
	if s == nil {
		return &noUsers
	}
	return cmp.Or(s.roster.Load(), &noUsers)
}

// Validate says what is wrong with a user, whoever else there is.
func (u *User) Validate() error {
	switch {
	case u.Name == "" || len(u.Name) > MaxNameBytes || strings.ContainsFunc(u.Name, splitsCredentials):
		return fmt.Errorf("a name has 1 to %d bytes, and no space, colon, comma or slash", MaxNameBytes)
	case u.Secret == "" || len(u.Secret) > MaxSecretBytes || strings.ContainsFunc(u.Secret, unicode.IsControl):
		return fmt.Errorf("a secret is one line of 1 to %d bytes", MaxSecretBytes)
	case u.Roles&AnyRole == 0 && len(u.Grants) == 0 && !u.Stored:
		return fmt.Errorf("give a grant or at least one role: %s", AnyRole)
	case u.Namespace == AllNamespaces && u.Roles&Admin == 0:
		return errors.New("only an admin may be given all namespaces")
	}
	return ValidateGrants(u.Grants)
}

func (r *roster) check(u User) error {
	if r.byName[u.Name] != nil {
		return errors.New("the name is used twice")
	}
	for _, secret := range []string{u.Secret, u.Previous.Secret} {
		if other := r.byToken[sha256.Sum256([]byte(secret))]; other != nil && u.isToken(secret) {
			return fmt.Errorf("user %q has the same secret, so a bearer token could not tell them apart", other.Name)
		}
	}
	return u.Validate()
}

// splitsCredentials reports the characters that basic auth and SigV4 use as separators.
func splitsCredentials(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune(":,/", r)
}

// Open reports whether any credentials are accepted.
func (s *Users) Open() bool { return !s.current().closed }

// Basic checks a name and a secret, as in basic auth and SASL PLAIN.
func (s *Users) Basic(name, secret string) (*User, error) {
	if s.Open() {
		return s.guest(name), nil
	}
	digest := sha256.Sum256([]byte(secret))
	for _, u := range s.current().byName[name] {
		if u.accepts(secret, digest) {
			return u, nil
		}
	}
	return nil, ErrUnauthenticated
}

// Bearer finds the user whose secret the token is.
func (s *Users) Bearer(token string) (*User, error) {
	if s.Open() {
		return s.guest(""), nil
	}
	if u := s.current().byToken[sha256.Sum256([]byte(token))]; u != nil {
		return u, nil
	}
	return nil, ErrUnauthenticated
}

// Request checks an HTTP request's Authorization header, basic or bearer, and tells Attempted.
func (s *Users) Request(r *http.Request) (user *User, err error) {
	header := r.Header.Get("Authorization")
	if name, secret, ok := r.BasicAuth(); ok {
		user, err = s.Basic(name, secret)
	} else if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		user, err = s.Bearer(strings.TrimLeft(token, " "))
	} else {
		user, err = s.Bearer("")
	}
	// Many clients send credentials only once they have been asked for them.
	if user != nil || header != "" {
		s.Attempted(r, user)
	}
	return user, err
}

// Prove is for SigV4 and SCRAM, where a client proves that it knows a secret. It returns the user once
// proves accepts one of theirs. An unknown name costs a proof too, so that its time tells nothing.
func (s *Users) Prove(name string, proves func(secret string) bool) (*User, error) {
	if s.Open() {
		return s.guest(name), nil
	}
	versions := s.current().byName[name]
	if versions == nil {
		proves(rand.Text())
	}
	if i := slices.IndexFunc(versions, func(u *User) bool { return proves(u.Secret) }); i >= 0 {
		return versions[i], nil
	}
	return nil, ErrUnauthenticated
}

// Lookup finds a user without checking anything. An open set gives a user with no secret.
func (s *Users) Lookup(name string) (*User, error) {
	if s.Open() {
		return s.guest(name), nil
	}
	if versions := s.current().byName[name]; versions != nil {
		return versions[0], nil
	}
	return nil, ErrUnauthenticated
}

// List returns the users in the order in which they were added.
func (s *Users) List() []*User { return slices.Clone(s.current().listed) }
