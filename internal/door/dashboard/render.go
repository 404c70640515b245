package dashboard

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"mime"
	"net/http"
	"net/url"
	"strings"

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
		ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+name))
}

// frame is what the layout shows around a page.
type frame struct {
	Data    any
	Live    bool
	Nav     []navEntry
	Section string
	Notice  string
	// User is empty on a server with no users.
	User      string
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
		// http.Redirect would resolve the address against a path that has lost its prefix.
		w.Header().Set("Location", string(result))
		w.WriteHeader(http.StatusSeeOther)
	case Download:
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": result.Name}))
		_, _ = w.Write(result.Content)
	default:
		f := d.frame(v)
		f.Data, f.Live, f.Section, f.Notice = result, p.Live, p.Section, notice(v)
		d.render(w, v.status, p.template(), f)
	}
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
		w.Header().Set("WWW-Authenticate", `Basic realm="Waybill", charset="UTF-8"`)
		detail = "Sign in with the name and secret of a user who has the role view or admin."
	case http.StatusInternalServerError:
		d.config.Logger.Error("a dashboard page failed", "path", r.URL.Path, "error", err)
		// An unforeseen error may say anything, such as how to reach the store.
		if !errors.Is(err, errs.ErrDamaged) {
			detail = "The server failed; its log says why."
		}
	}
	f := d.frame(v)
	f.Data = struct{ Title, Detail string }{http.StatusText(status), detail}
	d.render(w, status, d.errorPage, f)
}

// sentence drops the word with which an error names its kind, which the page says in its own way.
func sentence(err error) string {
	text := err.Error()
	for _, kind := range []error{errs.ErrInvalid, errs.ErrConflict, auth.ErrForbidden} {
		text = strings.TrimPrefix(text, kind.Error()+": ")
	}
	return strings.ToUpper(text[:1]) + text[1:] + "."
}

// frame takes a nil visit for a caller whom the guard refused, and then tells nothing about the server.
func (d *Dashboard) frame(v *Visit) frame {
	if v == nil {
		return frame{}
	}
	f := frame{Nav: d.nav, Namespace: v.namespace, User: v.signedIn()}
	if v.User.Namespace != auth.AllNamespaces {
		f.Nav = lists.Filter(d.nav, func(e navEntry) bool { return !e.wholeServer })
		return f
	}
	if names := d.namespaceNames(); len(names) > 1 {
		for _, name := range names {
			f.Namespaces = append(f.Namespaces, navEntry{Label: name, Href: namespacePrefix + url.PathEscape(name) + "/"})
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
	_, _ = page.WriteTo(w)
}
