package dashboard

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"mime"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/httpguard"
)

//go:embed templates static
var files embed.FS

// parseTemplate joins one page's template to those that all pages share.
func parseTemplate(name string) *template.Template {
	return template.Must(template.New("layout.html").Funcs(templateFuncs).
		ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/diagnosis.html", "templates/"+name))
}

func lazyTemplate(name string) func() *template.Template {
	return sync.OnceValue(func() *template.Template { return parseTemplate(name) })
}

// frame is what the layout shows around a page.
type frame struct {
	Data    any
	Live    bool
	Nav     []navEntry
	Section string
	Notice  string
	// User is empty on a server with no users.
	User string
	// InSession says that the user can sign out, and ViewOnly that they may change nothing.
	InSession, ViewOnly bool
	NoOutbound          bool
	// Home is the overview of the namespace.
	Home      string
	Namespace string
	// Namespaces are those the user may switch to, if there is a choice.
	Namespaces []navEntry
}

type navEntry struct {
	Label, Href string
	wholeServer bool
}

func (d *Dashboard) answer(w http.ResponseWriter, v *Visit, p *servedPage, result any) {
	switch result := result.(type) {
	case Redirect:
		redirect(w, string(result))
	case Download:
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": result.Name}))
		writeBody(w, result.Content)
	default:
		f := d.frame(v.request, v)
		f.Data, f.Live, f.Section, f.Notice = result, p.Live && v.status == http.StatusOK, p.Section, notice(v)
		d.render(w, v.status, p.template(), f)
	}
}

// redirect leaves the address as it is, where http.Redirect would resolve it against a path that has lost its prefix.
func redirect(w http.ResponseWriter, address string) {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
}

// WriteError answers with a page that explains err.
func (d *Dashboard) WriteError(w http.ResponseWriter, r *http.Request, err error) {
	d.refuse(w, r, nil, err)
}

// refuse shows an error, inside the usual frame if the guard has let the visitor in.
func (d *Dashboard) refuse(w http.ResponseWriter, r *http.Request, v *Visit, err error) {
	status, detail := httpguard.StatusOf(err), sentence(err)
	switch status {
	case http.StatusUnauthorized:
		d.challenge(w, r)
		return
	case http.StatusInternalServerError:
		d.config.Logger.Error("a dashboard page failed", "path", r.URL.Path, "error", err)
		// An unforeseen error may say anything, such as how to reach the store.
		if !errors.Is(err, errs.ErrDamaged) {
			detail = "The server failed; its log says why."
		}
	}
	f := d.frame(r, v)
	f.Data = errorPage{http.StatusText(status), detail, f.Home, status == http.StatusForbidden && !d.config.Users.Open()}
	d.render(w, status, d.errorPage(), f)
}

type errorPage struct {
	Title, Detail, Home string
	OfferSignIn         bool
}

func sentence(err error) string {
	text := withoutKind(err)
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:] + "."
}

// withoutKind drops the word with which an error names its kind, which the page says in its own way.
func withoutKind(err error) string {
	text := err.Error()
	for _, kind := range []error{errs.ErrInvalid, errs.ErrConflict, auth.ErrForbidden} {
		text = strings.TrimPrefix(text, kind.Error()+": ")
	}
	return text
}

// frame takes a nil visit for a caller whom the guard refused, and then tells nothing about the server.
func (d *Dashboard) frame(r *http.Request, v *Visit) frame {
	if v == nil {
		return frame{Home: d.home(r)}
	}
	f := frame{Nav: d.nav, Namespace: v.namespace, User: v.signedIn(), InSession: d.sessionUser(r) != nil, ViewOnly: !v.User.MaySome(auth.Admin, auth.Kinds...), Home: d.home(r)}
	f.NoOutbound = d.config.NoOutbound
	if v.User.Namespace != auth.AllNamespaces {
		f.Nav = lists.Filter(d.nav, func(e navEntry) bool {
			return !e.wholeServer && v.offers(strings.TrimPrefix(e.Href, "./")) && (e.Label != usersSection || v.User.Can(auth.Admin))
		})
		return f
	}
	if names := d.namespaceNames(); len(names) > 1 {
		for _, name := range names {
			f.Namespaces = append(f.Namespaces, navEntry{Label: name, Href: overviewOf(name)})
		}
	}
	return f
}

// render buffers the page, so that a template that fails half-way does not pass for a whole one.
func (d *Dashboard) render(w http.ResponseWriter, status int, t *template.Template, f frame) {
	var page bytes.Buffer
	if err := t.Execute(&page, f); err != nil {
		d.config.Logger.Error("render a dashboard page", "error", err)
		http.Error(w, "The page could not be drawn. The server's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	writeBody(w, spellOutControls(page.Bytes()))
}

// writeTimeout keeps a visitor who stops reading from holding a page, or an event's whole body, for ever.
const writeTimeout = 2 * time.Minute

func writeBody(w http.ResponseWriter, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
	_, _ = w.Write(body) // A failure means that the visitor has gone.
}
