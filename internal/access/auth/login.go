package auth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// The causes with which a login ends.
var (
	// ErrRightsReduced means that the client may log in again, and will then have less.
	ErrRightsReduced = errors.New("the user has lost a right")

	errUserGone   = fmt.Errorf("%w: the user has been deleted", ErrUnauthenticated)
	errSecretGone = fmt.Errorf("%w: the secret has been replaced", ErrUnauthenticated)
	errGuestsGone = fmt.Errorf("%w: the server now has users", ErrUnauthenticated)
)

// login is shared by all who have come in with one secret of one user.
type login struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func newLogin() *login {
	ctx, end := context.WithCancelCause(context.Background())
	return &login{ctx, end}
}

// Login ends when the user is deleted, loses a right, or no longer has the secret that they came in
// with. A door then ends what it is doing for them, since that may have been checked only as it began.
func (u *User) Login() context.Context {
	if u.login == nil {
		return context.Background()
	}
	return u.login.ctx
}

// succeed makes each user of old answer from now on as their successor in next does, or with no rights
// if they have none. next must not be in use yet. Once it is, endLogins ends those that it did not inherit.
func succeed(old, next *roster) (endLogins func()) {
	ending := map[*login]error{}
	for name, versions := range old.byName {
		before, heirs := versions[0], next.byName[name]
		stays := heirs != nil && heirs[0].Namespace == before.Namespace
		for _, v := range versions {
			// The settings file has no overlap, so a new secret there leaves its connections open.
			i := slices.IndexFunc(heirs, func(h *User) bool { return h.Secret == v.Secret || !h.Stored && !v.Stored })
			switch {
			case heirs == nil:
				ending[v.login] = errUserGone
			case i < 0:
				ending[v.login] = errSecretGone
			case !stays || !heirs[0].keepsRightsOf(before):
				ending[v.login] = ErrRightsReduced
			default:
				heirs[i].login = v.login
			}
		}
		if !stays {
			before.latest.Store(&User{Name: name, Namespace: before.Namespace})
			continue
		}
		for _, h := range heirs {
			h.latest = before.latest
		}
		before.latest.Store(heirs[0])
	}
	return func() {
		for l, cause := range ending {
			l.end(cause)
		}
	}
}

// keepsRightsOf spares the many users who have not changed a comparison of every glob with every other.
func (u *User) keepsRightsOf(before *User) bool {
	return u.Roles == before.Roles && reflect.DeepEqual(u.Grants, before.Grants) || u.Includes(before)
}

// guests are those who come in while a set is open. They lose everything with its first user.
type guests struct {
	once   sync.Once
	latest atomic.Pointer[User]
	login  *login
}

func (g *guests) prepare() {
	g.once.Do(func() {
		g.login = newLogin()
		g.latest.Store(&User{Name: Anonymous, Namespace: AllNamespaces, Roles: AnyRole})
	})
}

func (g *guests) dismiss() {
	g.prepare()
	g.latest.Store(&User{Name: Anonymous, Namespace: AllNamespaces})
	g.login.end(errGuestsGone)
}

func (s *Users) guest(name string) *User {
	if name == "" || len(name) > MaxNameBytes {
		name = Anonymous
	}
	u := &User{Name: name, Namespace: AllNamespaces, Roles: AnyRole}
	if s != nil {
		s.guests.prepare()
		u.latest, u.login = &s.guests.latest, s.guests.login
	}
	return u
}
