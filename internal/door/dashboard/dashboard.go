// Package dashboard is the pages that take an operator from an alert to its cause and its repair.
// They are drawn on the server, load nothing from other hosts, and work without scripts.
package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/accounts"
	"waybill/internal/base/lists"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/httpguard"
)

const (
	namespacePrefix = "/ns/"
	staticPrefix    = "/static/"
	// maxFormBytes has room for the longest key, escaped.
	maxFormBytes = 256 << 10
	formTimeout  = time.Minute

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Config is what a Dashboard needs.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Accounts changes the users. Without it they are fixed.
	Accounts *accounts.Directory
	// Hosts is as in httpguard.Guard.
	Hosts []string
	// Connections is who is connected, by every door.
	Connections *connections.Registry
	// Sources, if set, adds their pages.
	Sources *bridge.Sources
	// Push sends a test push. Without it one is refused.
	Push admin.Pusher
	// NoOutbound has every page say that the server reaches no other system.
	NoOutbound bool
}

// Dashboard is the http.Handler of the pages. Its charts stay empty unless Run is running.
type Dashboard struct {
	config    Config
	guard     httpguard.Guard
	pages     map[string]*servedPage
	nav       []navEntry
	errorPage func() *template.Template
	history   history
	submitted submissions
}

type servedPage struct {
	Page
	// template parses on first use, which keeps it out of the server's start-up.
	template func() *template.Template
}

// New returns a dashboard with every page of this package that applies.
func New(config Config) *Dashboard {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.Connections = cmp.Or(config.Connections, new(connections.Registry))
	d := &Dashboard{
		config:    config,
		guard:     httpguard.Guard{Directory: config.Directory, Users: config.Users, Hosts: config.Hosts},
		pages:     map[string]*servedPage{},
		errorPage: lazyTemplate("error.html"),
		submitted: submissions{byForm: map[formID]*submission{}},
	}
	for _, p := range pagesOf(config) {
		d.pages[p.Path] = &servedPage{p, lazyTemplate(p.Template)}
		if p.Opens {
			d.nav = append(d.nav, navEntry{Label: p.Section, Href: "./" + p.Path, wholeServer: p.WholeServer})
		}
	}
	return d
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if err := d.guard.CheckOrigin(r); err != nil {
		d.WriteError(w, r, err)
		return
	}
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(formTimeout))
	}
	switch path := r.URL.EscapedPath(); {
	case strings.HasPrefix(path, staticPrefix):
		serveStatic(w, r)
	case path == signInPath:
		d.signIn(w, r)
	case path == signOutPath && r.Method == http.MethodPost:
		signOut(w, r)
	case strings.HasPrefix(path, namespacePrefix) && strings.Count(path, "/") == 2 && path != namespacePrefix:
		// Relative links stay in the namespace only after a last slash.
		redirect(w, strings.TrimSuffix(path+"/?"+r.URL.RawQuery, "?"))
	default:
		d.servePage(w, r)
	}
}

func (d *Dashboard) servePage(w http.ResponseWriter, r *http.Request) {
	page, namespace, err := d.locate(r)
	if err != nil {
		d.WriteError(w, r, err)
		return
	}
	serve, role := page.handler(r.Method)
	if serve == nil {
		page.refuseMethod(w)
		return
	}
	v, err := d.admit(r, page, role, namespace)
	if err != nil {
		d.WriteError(w, r, err)
		return
	}
	v.continueBasic(w)
	if err := readForm(w, r); err != nil {
		d.refuse(w, r, v, err)
		return
	}
	if err := v.checkName(role); err != nil {
		d.refuse(w, r, v, err)
		return
	}
	result, err := d.submitted.serve(v, serve)
	if err != nil {
		d.refuse(w, r, v, err)
		return
	}
	d.answer(w, v, page, result)
}

// locate finds the page of /PAGE or /ns/NAMESPACE/PAGE.
func (d *Dashboard) locate(r *http.Request) (page *servedPage, namespace string, err error) {
	path, namespace := splitPath(r.URL)
	if page = d.pages[path]; page == nil {
		return nil, "", fmt.Errorf("page %w", errs.ErrNotFound)
	}
	return page, namespace, nil
}

func splitPath(u *url.URL) (path, namespace string) {
	path = strings.TrimPrefix(u.EscapedPath(), "/")
	if rest, ok := strings.CutPrefix("/"+path, namespacePrefix); ok && strings.Contains(rest, "/") {
		namespace, path, _ = strings.Cut(rest, "/")
		namespace, _ = url.PathUnescape(namespace) // It came from EscapedPath.
	}
	return path, namespace
}

// home is the overview of the namespace in the request's address, or else of the visitor's own.
func (d *Dashboard) home(r *http.Request) string {
	_, requested := splitPath(r.URL)
	if user, name, err := d.identify(r, true, auth.View, requested); requested != "" && err == nil && d.mayOpen(user, name) {
		return overviewOf(name)
	}
	return "/"
}

func overviewOf(namespace string) string { return namespacePrefix + url.PathEscape(namespace) + "/" }

// handler returns nil if the page does not take the method.
func (p *Page) handler(method string) (func(*Visit) (any, error), auth.Role) {
	switch method {
	case http.MethodGet, http.MethodHead:
		return p.Load, auth.View
	case http.MethodPost:
		return p.Submit, auth.Admin
	}
	return nil, 0
}

func (p *Page) refuseMethod(w http.ResponseWriter) {
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost} {
		if serve, _ := p.handler(method); serve != nil {
			w.Header().Add("Allow", method)
		}
	}
	http.Error(w, "This page does not take that method.", http.StatusMethodNotAllowed)
}

func (d *Dashboard) admit(r *http.Request, page *servedPage, role auth.Role, requested string) (*Visit, error) {
	user, name, err := d.identify(r, page.takesGrants(), role, requested)
	if err != nil {
		return nil, err
	}
	v := &Visit{Ctx: r.Context(), User: user, Now: time.Now(), request: r, page: &page.Page, dashboard: d, namespace: name, status: http.StatusOK}
	if r.Method == http.MethodPost {
		// An action that has begun is finished and recorded, even if the tab is closed.
		v.Ctx = context.WithoutCancel(v.Ctx)
	}
	switch {
	case page.WholeServer && user.Namespace != auth.AllNamespaces:
		return nil, fmt.Errorf("%w: this page concerns every namespace, and user %q has only one", auth.ErrForbidden, user.Name)
	case page.WholeServer, page.AnyNode:
		return v, nil
	case !d.mayOpen(user, name):
		return nil, errs.NotFound("namespace", name)
	}
	ns, err := d.config.Directory.Peek(r.Context(), name)
	if err != nil {
		return nil, err
	}
	connections.Admitted(r, user.Name, name)
	v.NS, v.Now = partsOf(ns), ns.Now()
	v.narrow()
	return v, nil
}

// NamespaceOf names the namespace in which the dashboard would serve r. It is false for a request
// that needs none or would be refused, which any node can answer.
func (d *Dashboard) NamespaceOf(r *http.Request) (string, bool) {
	page, requested, err := d.locate(r)
	if err != nil || page.WholeServer || page.AnyNode || d.guard.CheckOrigin(r) != nil {
		return "", false
	}
	serve, role := page.handler(r.Method)
	if serve == nil {
		return "", false
	}
	user, name, err := d.identify(r, page.takesGrants(), role, requested)
	return name, err == nil && d.mayOpen(user, name)
}

// mayOpen keeps a mistyped address from passing for an empty namespace. Only the visitor's own need
// not exist yet.
func (d *Dashboard) mayOpen(user *auth.User, namespace string) bool {
	own, _ := user.Resolve("")
	return namespace == own || slices.Contains(d.namespaceNames(), namespace)
}

func (d *Dashboard) namespaceNames() []string {
	if cluster, ok := d.config.Directory.(broker.Cluster); ok {
		return lists.Map(cluster.Ownerships(), func(o broker.Ownership) string { return o.Namespace })
	}
	return lists.Map(d.config.Directory.Namespaces(), (*broker.Namespace).Name)
}

// readForm refuses what it cannot parse, since a filter that was dropped would select more.
func readForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	err := r.ParseForm()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Errorf("%w: a form has at most %d bytes", errs.ErrTooLarge, maxFormBytes)
	}
	if err != nil {
		return errs.Invalid("the address or the form is malformed: %v", err)
	}
	return nil
}
