package dashboard

import (
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
)

// opening is how a page admits a user who lacks its role and has grants.
type opening struct {
	// kind is what the page's buttons change. It is empty if they need the role.
	kind auth.Kind
	// named needs the role on the one that the parameter name gives. Any other page needs it on anything
	// at all, and shows only what may be seen.
	named bool
}

var (
	aSubscription, someSubscriptions = opening{auth.Subscription, true}, opening{kind: auth.Subscription}
	aTopic, someTopics               = opening{auth.Topic, true}, opening{kind: auth.Topic}
	aGroup, someGroups               = opening{auth.Group, true}, opening{kind: auth.Group}
)

// openings goes by the pages' paths. A page that it does not list is closed to grants.
var openings = map[string]opening{
	"": someSubscriptions, "new-subscription": someSubscriptions,
	"subscription": aSubscription, "records": aSubscription, "blocked": aSubscription, "test-push": aSubscription,
	"edit-subscription": aSubscription, "rotate-subscription": aSubscription, "delete-subscription": aSubscription,
	"pause": aSubscription, "resume": aSubscription, "redrive": aSubscription, "discard": aSubscription, "replay": aSubscription,
	"correct": aSubscription, "corrected-body": aSubscription,

	"topics": someTopics, "new-topic": someTopics,
	"topic": aTopic, "edit-topic": aTopic, "delete-topic": aTopic, "publish": aTopic,

	"groups": someGroups, "group": aGroup, "reset-group": aGroup,

	"event": someSubscriptions, "events": someSubscriptions, "search": someSubscriptions,
	"body": {}, "traffic": {}, "activity": {},
}

// Routes lists the method and the path of all that the pages serve.
func (d *Dashboard) Routes() (routes []string) {
	for path, page := range d.pages {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if serve, _ := page.handler(method); serve != nil {
				routes = append(routes, method+" /"+path)
			}
		}
	}
	return routes
}

func (p *Page) takesGrants() bool {
	_, open := openings[p.Path]
	return open
}

// checkName finishes admitting a visit, once its form has been read.
func (v *Visit) checkName(role auth.Role) error {
	if o := openings[v.page.Path]; o.named {
		return v.User.Check(role, o.kind, v.Param("name"))
	}
	return nil
}

// Admin reports whether the user may change what the page is about, and so is shown its buttons.
func (v *Visit) Admin() bool {
	o := openings[v.page.Path]
	if o.named {
		return v.User.May(auth.Admin, o.kind, v.Param("name"))
	}
	return v.User.MaySome(auth.Admin, o.kind)
}

// offers reports whether a section has anything for the user.
func (v *Visit) offers(path string) bool {
	o, open := openings[path]
	return v.User.Can(auth.View) || open && (o.kind == "" || v.User.MaySome(auth.View, o.kind))
}

func (v *Visit) sight() scope.Sight { return scope.Sight{NS: v.NS.whole, User: v.User} }

// narrow leaves the visit only what its user may see.
func (v *Visit) narrow() {
	if s, ns := v.sight(), v.NS; !v.User.Can(auth.View) {
		ns.viewer = v.User
		ns.Topics, ns.Subscriptions, ns.Groups, ns.Logs, ns.Records = s.Topics(), s.Subscriptions(), s.Groups(), s.Logs(), s.Records()
	}
}
