package rabbitapi

import (
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
)

// takesGrants lists the routes that check the names in their paths, or show only what may be seen.
// Any other needs its role.
var takesGrants = map[string]bool{
	"GET whoami": true, "GET overview": true, "GET overview/{vhost}": true, "GET cluster-name": true,
	"GET aliveness-test/{vhost}": true, "GET vhosts": true, "GET vhosts/{vhost}": true,

	"GET exchanges": true, "GET exchanges/{vhost}": true, "GET exchanges/{vhost}/{exchange}": true,
	"PUT exchanges/{vhost}/{exchange}": true, "DELETE exchanges/{vhost}/{exchange}": true, "POST exchanges/{vhost}/{exchange}/publish": true,
	"GET exchanges/{vhost}/{exchange}/bindings/source": true, "GET exchanges/{vhost}/{exchange}/bindings/destination": true,

	"GET queues": true, "GET queues/detailed": true, "GET queues/{vhost}": true, "GET queues/{vhost}/{queue}": true,
	"PUT queues/{vhost}/{queue}": true, "DELETE queues/{vhost}/{queue}": true, "DELETE queues/{vhost}/{queue}/contents": true,
	"POST queues/{vhost}/{queue}/get": true, "GET queues/{vhost}/{queue}/bindings": true,

	"GET bindings": true, "GET bindings/{vhost}": true,
	"GET bindings/{vhost}/e/{exchange}/{kind}/{destination}": true, "POST bindings/{vhost}/e/{exchange}/{kind}/{destination}": true,
	"GET bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}": true, "DELETE bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}": true,

	"GET connections": true, "GET connections/username/{user}": true, "GET connections/{name}": true, "GET connections/{name}/channels": true,
	"GET channels": true, "GET channels/{name}": true, "GET consumers": true, "GET consumers/{vhost}": true,
	"GET vhosts/{vhost}/connections": true, "GET vhosts/{vhost}/channels": true,
}

func (r route) pattern() string { return r.method + " " + strings.Join(r.path, "/") }

// Routes lists the method and the path, below /api/, of each route.
func Routes() []string { return lists.Map(routes(), route.pattern) }

// authorize asks for the route's role on what its path is about. A binding belongs to its destination,
// and what a change reaches beyond that is for package rabbit to check.
func (r *route) authorize(user *auth.User, path map[string]string) error {
	if pattern := r.pattern(); !takesGrants[pattern] && !strings.HasPrefix(pattern, "GET health/") {
		return user.Require(r.role)
	}
	switch {
	case path["destination"] != "" && path["kind"] == "q":
		return user.Check(r.role, auth.Subscription, path["destination"])
	case path["destination"] != "":
		return user.Check(r.role, auth.Topic, path["destination"])
	case path["queue"] != "":
		return user.Check(r.role, auth.Subscription, path["queue"])
	case path["exchange"] != "" && path["exchange"] != defaultExchange:
		return user.Check(r.role, auth.Topic, path["exchange"])
	}
	return user.CheckSome(r.role, auth.Kinds...)
}
