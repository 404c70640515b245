package dashboard

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"waybill/internal/access/auth"
)

// This file is all that the dashboard knows of who a visitor is and what they may do.

const (
	sessionCookie = "waybill_session"
	sessionLength = 12 * time.Hour
	signInPath    = "/sign-in"
	signOutPath   = "/sign-out"
)

// identify is Guard.Identify with sessions. A session goes first, since a browser cannot be made to
// forget the credentials of basic authentication, however stale. The API takes no session.
func (d *Dashboard) identify(r *http.Request, takesGrants bool, role auth.Role, requested string) (*auth.User, string, error) {
	user, guard := d.sessionUser(r), d.guard.Admitting(takesGrants)
	if user == nil {
		return guard.Identify(r, role, requested)
	}
	name, err := guard.Authorize(r, user, role, requested)
	return user, name, err
}

func (d *Dashboard) sessionUser(r *http.Request) *auth.User {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil {
		return nil
	}
	user, _ := d.config.Users.Session(cookie.Value, time.Now())
	d.config.Users.Attempted(r, user)
	return user
}

// signedIn is the visitor's name, or empty on a server with no users, where nobody has checked it.
func (v *Visit) signedIn() string {
	if v.dashboard.config.Users.Open() {
		return ""
	}
	return v.User.Name
}

// challenge answers a stranger. A program is asked for basic authentication. A browser would cover
// the page with a dialog of its own, so it gets the form instead, unless it asks with ?auth=basic.
func (d *Dashboard) challenge(w http.ResponseWriter, r *http.Request) {
	scheme := `Basic realm="Waybill", charset="UTF-8"`
	if strings.Contains(r.Header.Get("Accept"), "application/xhtml+xml") && !asksForBasic(r) {
		scheme = `Bearer realm="Waybill"`
	}
	w.Header().Set("WWW-Authenticate", scheme)
	page := signInPage{Next: r.URL.RequestURI()}
	if _, err := r.Cookie(sessionCookie); err == nil {
		page.Problem = "Your session has ended. Sign in again."
	}
	if r.Method == http.MethodPost {
		page.Next, page.Problem = r.Referer(), "Nothing was changed, because you are not signed in."
	}
	d.render(w, http.StatusUnauthorized, signInTemplate(), frame{Data: page, Home: "/"})
}

func asksForBasic(r *http.Request) bool { return r.URL.Query().Get("auth") == "basic" }

// continueBasic gives a session to a browser that came in by ?auth=basic, since no other address would ask it again.
func (v *Visit) continueBasic(w http.ResponseWriter) {
	if asksForBasic(v.request) && v.signedIn() != "" && v.dashboard.sessionUser(v.request) == nil {
		startSession(w, v.request, v.User)
	}
}

type signInPage struct{ Name, Next, Problem string }

var signInTemplate = lazyTemplate("sign-in.html")

// signIn needs no namespace, so any node answers it.
func (d *Dashboard) signIn(w http.ResponseWriter, r *http.Request) {
	if err := readForm(w, r); err != nil {
		d.WriteError(w, r, err)
		return
	}
	page := signInPage{Name: strings.TrimSpace(r.PostForm.Get("user")), Next: r.Form.Get("next")}
	if d.config.Users.Open() {
		redirect(w, d.ownAddress(page.Next))
		return
	}
	status := http.StatusOK
	if r.Method == http.MethodPost {
		user, err := d.config.Users.Basic(page.Name, r.PostForm.Get("secret"))
		d.config.Users.Attempted(r, user)
		if err == nil {
			err = user.CheckSome(auth.View, auth.Kinds...)
		}
		switch {
		case err == nil:
			startSession(w, r, user)
			redirect(w, d.ownAddress(page.Next))
			return
		case errors.Is(err, auth.ErrForbidden):
			status, page.Problem = http.StatusForbidden, sentence(err)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="Waybill"`)
			status, page.Problem = http.StatusUnauthorized, "The name or the secret is wrong."
		}
	}
	d.render(w, status, signInTemplate(), frame{Data: page, Home: "/"})
}

func startSession(w http.ResponseWriter, r *http.Request, user *auth.User) {
	setSession(w, r, user.Session(time.Now().Add(sessionLength)), int(sessionLength.Seconds()))
}

func signOut(w http.ResponseWriter, r *http.Request) {
	setSession(w, r, "", -1)
	redirect(w, signInPath)
}

// setSession's cookie is Lax so that a link in an alert opens its page. The guard stops other sites' writes.
func setSession(w http.ResponseWriter, r *http.Request, token string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: sessionCookie, Value: token, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		// The origin tells of TLS that ends at a proxy.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}

// ownAddress keeps the path and query of an address if they are a page's, so that signing in
// never leads to another site.
func (d *Dashboard) ownAddress(address string) string {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(u.Path, "/") {
		return "/"
	}
	path, _ := splitPath(u)
	if page := d.pages[path]; page == nil || page.Load == nil {
		return "/"
	}
	return u.RequestURI()
}
