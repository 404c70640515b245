package dashboard

import (
	"context"
	"net/http"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/door/common/httpguard"
)

// Page is one address of the dashboard.
//
// Every page is one path segment deep and takes names from its query, for two reasons. A name may
// be ".." or hold a slash, which a browser would not leave alone in a path. And relative links such
// as "topic?name=orders" then stay inside the /ns/NAME/ prefix that chooses a namespace.
type Page struct {
	// Path has no slash; the overview's is empty.
	Path string
	// Template is a file of templates/. It defines "title" and "main", whose dot is what Load returned.
	Template string
	// Section is the navigation entry under which the page belongs.
	Section string
	// Opens makes this the page that the entry opens.
	Opens bool
	// Live pages fetch themselves again every few seconds.
	Live bool

	// Load answers a GET, which needs the role view, or a grant if openings lists the page. It may return a Redirect or a Download instead
	// of the template's data.
	Load func(*Visit) (any, error)
	// Submit answers a POST, which needs the role admin, in the same way.
	Submit func(*Visit) (any, error)

	// WholeServer pages are for users of all namespaces alone, and get no namespace.
	WholeServer bool
	// AnyNode pages get no namespace either, and show only what the visitor may see.
	AnyNode bool
}

// Redirect sends the browser to a relative address.
type Redirect string

// Download is sent as a file, which a browser saves and never renders.
type Download struct {
	Name    string
	Content []byte
}

// Visit is a request that has passed the guard.
type Visit struct {
	Ctx  context.Context
	User *auth.User
	NS   *namespace
	// Now is the namespace's clock, read once so that a page agrees with itself.
	Now time.Time

	request   *http.Request
	page      *Page
	dashboard *Dashboard
	namespace string
	// status is that of the answer, if the page has no error.
	status int
}

// change is Guard.Change, for the forms that can be the first thing done in a namespace.
func (v *Visit) change(act func() error) error {
	return v.dashboard.guard.Change(v.Ctx, v.NS.whole, func(ns *broker.Namespace) error {
		v.NS = partsOf(ns)
		v.narrow()
		return act()
	})
}

// Param is a value of the query or of the posted form.
func (v *Visit) Param(name string) string { return v.request.Form.Get(name) }

// Moment prepares a time for the template "moment".
func (v *Visit) Moment(t time.Time) Moment { return Moment{At: t, now: v.Now} }

// field is a value that a person typed, without the space around it.
func (v *Visit) field(name string) string { return strings.TrimSpace(v.Param(name)) }

// formProblem turns an error that the visitor can correct into words for beside their form.
// Any other comes back as it is.
func (v *Visit) formProblem(err error) (string, error) {
	if status := httpguard.StatusOf(err); err != nil && status < 500 {
		v.status = status
		return sentence(err), nil
	}
	return "", err
}
