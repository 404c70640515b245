// Package httpguard is what the HTTP API and the dashboard share: who may make a request, in which
// namespace, and the status with which an error is answered.
package httpguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/protocol/wire"
)

// Guard decides whether a request may go on, and in which namespace. WriteError and StatusOf know its errors.
type Guard struct {
	Directory broker.Directory
	Users     *auth.Users
	// Hosts are names, beyond loopback's own, by which a server with no users may be called.
	Hosts []string

	takesGrants bool
}

// Admitting returns a guard for one route. If that takes grants, a right on anything at all stands in
// for the role, and the route must check the names.
func (g Guard) Admitting(grants bool) Guard {
	g.takesGrants = grants
	return g
}

var crossOrigin = http.NewCrossOriginProtection()

// CheckOrigin refuses what a page of another site can make a browser send: a write, which would
// carry the browser's saved credentials, and, where there are no users to ask for, any request
// under a name that the site has pointed at loopback.
func (g Guard) CheckOrigin(r *http.Request) error {
	if crossOrigin.Check(r) != nil {
		return fmt.Errorf("%w: a page of another site may not write to this server", auth.ErrForbidden)
	}
	if g.Users.Open() && !g.ownsHost(r.Host) {
		return fmt.Errorf("%w: a server with no users answers only as localhost or a loopback address; add a user to call it %q",
			auth.ErrForbidden, r.Host)
	}
	return nil
}

func (g Guard) ownsHost(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() {
		return true
	}
	// No browser leaves the header out.
	return hostPort == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(g.Hosts, func(own string) bool { return strings.EqualFold(own, host) })
}

// Protect puts CheckOrigin in front of a handler.
func (g Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.CheckOrigin(r); err != nil {
			WriteError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Identify returns the request's user, who has one of the roles, and the name of its namespace:
// the one requested, or else the one in its header, or else the user's own.
func (g Guard) Identify(r *http.Request, anyOf auth.Role, requested string) (*auth.User, string, error) {
	user, err := g.Users.Request(r)
	if err != nil {
		return nil, "", err
	}
	name, err := g.Authorize(r, user, anyOf, requested)
	return user, name, err
}

// Authorize is Identify for a user who is already known.
func (g Guard) Authorize(r *http.Request, user *auth.User, anyOf auth.Role, requested string) (string, error) {
	if !user.Can(anyOf) && !g.takesGrants {
		return "", user.Require(anyOf)
	}
	if err := user.CheckSome(anyOf, auth.Kinds...); err != nil {
		return "", err
	}
	return user.Resolve(cmp.Or(requested, r.Header.Get(wire.NamespaceHeader)))
}

// Change runs act in a namespace that came from the directory's Peek. If that only stands in for one
// that does not exist, and act gets as far as storing something, Change creates the namespace and
// runs act again there. So a request that reads, or that is refused, creates nothing.
func (g Guard) Change(ctx context.Context, ns *broker.Namespace, act func(*broker.Namespace) error) error {
	err := act(ns)
	switch {
	case errors.Is(err, broker.ErrStandIn):
		ns, err = g.Directory.Namespace(ctx, ns.Name())
	case errors.Is(err, errs.ErrNotFound) && ns.IsStandIn():
		// What was missing may have been made while the request's body arrived.
		made, lookErr := g.Made(ctx, ns.Name())
		if made == nil {
			return cmp.Or(lookErr, err)
		}
		ns, err = made, nil
	default:
		return err
	}
	if err != nil {
		return err
	}
	return act(ns)
}

// Made returns the named namespace, or nil while it does not exist.
func (g Guard) Made(ctx context.Context, name string) (*broker.Namespace, error) {
	ctx, closeStandIn := context.WithCancel(ctx)
	defer closeStandIn()
	ns, err := g.Directory.Peek(ctx, name)
	if err != nil || ns.IsStandIn() {
		return nil, err
	}
	return ns, nil
}

// Visible returns those of this process's namespaces that the user may see.
func (g Guard) Visible(user *auth.User) []*broker.Namespace {
	return slices.DeleteFunc(slices.Clone(g.Directory.Namespaces()), func(ns *broker.Namespace) bool {
		_, err := user.Resolve(ns.Name())
		return err != nil
	})
}
