package rabbitapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/access/auth"
)

// route is one method on one path below /api/. A path with {vhost} runs in that virtual host.
type route struct {
	method string
	path   []string
	// role is any of those that the caller needs.
	role auth.Role
	// serve returns what to encode as JSON, or a reply.
	serve func(*call) (any, error)
	// makesVhost lets it run where the virtual host does not exist yet.
	makesVhost bool
}

func on(pattern string, role auth.Role, serve func(*call) (any, error)) route {
	method, path, _ := strings.Cut(pattern, " ")
	return route{method: method, path: strings.Split(path, "/"), role: role, serve: serve}
}

func (r route) makingVhost() route {
	r.makesVhost = true
	return r
}

// routes is all that the API does, and who may do it. The first that matches is taken.
func routes() []route {
	const anyone, view, admin = auth.AnyRole, auth.View, auth.Admin
	return []route{
		on("GET whoami", anyone, whoami),
		on("GET overview", view, overview),
		on("GET overview/{vhost}", view, vhostOverview),
		on("GET cluster-name", view, clusterName),
		on("GET nodes", view, listed(nodes)),
		on("GET nodes/{name}", view, named(nodes)),

		on("GET aliveness-test/{vhost}", anyone, aliveness),
		on("GET health/checks/alarms", anyone, checkAlarms),
		on("GET health/checks/local-alarms", anyone, checkAlarms),
		on("GET health/checks/virtual-hosts", anyone, checkVhosts),
		on("GET health/checks/is-in-service", anyone, checkReady),
		on("GET health/checks/ready-to-serve-clients", anyone, checkReadyForClients),
		on("GET health/checks/below-node-connection-limit", anyone, checkConnectionLimit),
		on("GET health/checks/metadata-store/initialized", anyone, checkReady),
		on("GET health/checks/metadata-store/initialized/with-data", anyone, checkReady),
		on("GET health/checks/node-is-quorum-critical", anyone, checkQuorum),
		on("GET health/checks/port-listener/{port}", anyone, checkPort),
		on("GET health/checks/protocol-listener/{protocols}", anyone, checkProtocols),
		on("GET health/checks/certificate-expiration/{within}/{unit}", anyone, checkCertificate),

		on("GET vhosts", view, paged(vhosts)),
		on("GET vhosts/{vhost}", view, getVhost),
		on("PUT vhosts/{vhost}", admin, putVhost).makingVhost(),
		// Its wildcard has another name, since a request that is passed to the owner is cut off when the namespace goes.
		on("DELETE vhosts/{name}", admin, deleteVhost),

		on("GET exchanges", view, paged(everywhere("exchanges/{vhost}", exchanges))),
		on("GET exchanges/{vhost}", view, paged(exchanges)),
		on("GET exchanges/{vhost}/{exchange}", view, getExchange),
		on("PUT exchanges/{vhost}/{exchange}", admin, putExchange),
		on("DELETE exchanges/{vhost}/{exchange}", admin, deleteExchange),
		on("POST exchanges/{vhost}/{exchange}/publish", auth.Publish, publish),
		on("GET exchanges/{vhost}/{exchange}/bindings/source", view, listed(bindingsFromExchange)),
		on("GET exchanges/{vhost}/{exchange}/bindings/destination", view, listed(bindingsToExchange)),

		on("GET queues", view, paged(everywhere("queues/{vhost}", queues))),
		on("GET queues/detailed", view, paged(everywhere("queues/{vhost}", queues))),
		on("GET queues/{vhost}", view, paged(queues)),
		on("GET queues/{vhost}/{queue}", view, getQueue),
		on("PUT queues/{vhost}/{queue}", admin, putQueue),
		on("DELETE queues/{vhost}/{queue}", admin, deleteQueue),
		on("DELETE queues/{vhost}/{queue}/contents", admin, purgeQueue),
		on("POST queues/{vhost}/{queue}/get", auth.Consume, getMessages),
		on("GET queues/{vhost}/{queue}/bindings", view, listed(bindingsToQueue)),

		on("GET bindings", view, listed(everywhere("bindings/{vhost}", bindings))),
		on("GET bindings/{vhost}", view, listed(bindings)),
		on("GET bindings/{vhost}/e/{exchange}/{kind}/{destination}", view, listed(bindingsBetween)),
		on("POST bindings/{vhost}/e/{exchange}/{kind}/{destination}", admin, postBinding),
		on("GET bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", view, getBinding),
		on("DELETE bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", admin, deleteBinding),

		on("GET policies", view, listed(everywhere("policies/{vhost}", policies))),
		on("GET policies/{vhost}", view, listed(policies)),
		on("GET policies/{vhost}/{name}", view, named(policies)),
		on("PUT policies/{vhost}/{name}", admin, putPolicy),
		on("DELETE policies/{vhost}/{name}", admin, deletePolicy),

		on("GET connections", view, paged(allConnections)),
		on("GET connections/username/{user}", view, listed(connectionsOfUser)),
		on("DELETE connections/username/{user}", admin, closeConnectionsOfUser),
		on("GET connections/{name}", view, named(allConnections)),
		on("DELETE connections/{name}", admin, closeConnection),
		on("GET connections/{name}/channels", view, listed(channelsOfConnection)),
		on("GET vhosts/{vhost}/connections", view, paged(vhostConnections)),
		on("DELETE vhosts/{vhost}/connections/{name}", admin, closeVhostConnection),
		on("GET channels", view, paged(allChannels)),
		on("GET channels/{name}", view, getChannel),
		on("GET vhosts/{vhost}/channels", view, paged(vhostChannels)),
		on("GET consumers", view, listed(allConsumers)),
		on("GET consumers/{vhost}", view, listed(vhostConsumers)),

		on("GET definitions", admin, exportAll),
		on("POST definitions", admin, importAll),
		on("GET definitions/{vhost}", admin, exportVhost),
		on("POST definitions/{vhost}", admin, importVhost),

		on("GET users", admin, paged(users)),
		on("GET users/without-permissions", admin, listed(usersWithoutPermissions)),
		on("GET users/{name}", admin, named(users)),
		on("PUT users/{name}", admin, putUser),
		on("DELETE users/{name}", admin, deleteUser),
		on("POST users/bulk-delete", admin, deleteUsers),
		on("GET permissions", admin, listed(permissions)),
		on("GET users/{user}/permissions", admin, listed(permissions)),
		on("GET vhosts/{vhost}/permissions", admin, listed(permissions)),
		on("GET permissions/{vhost}/{user}", admin, getPermission),
		on("PUT permissions/{vhost}/{user}", admin, putPermission),
		on("DELETE permissions/{vhost}/{user}", admin, deletePermission),

		// Tools list these as a matter of course. Waybill has none, and refuses to make one.
		on("GET topic-permissions", admin, none),
		on("GET users/{user}/topic-permissions", admin, none),
		on("GET vhosts/{vhost}/topic-permissions", admin, none),
		on("PUT topic-permissions/{vhost}/{user}", admin, refused("topic permissions are not supported")),
		on("GET operator-policies", view, none),
		on("GET operator-policies/{vhost}", view, none),
		on("PUT operator-policies/{vhost}/{name}", admin, refused("operator policies are not supported")),
		on("GET parameters", view, none),
		on("GET parameters/{component}", view, none),
		on("GET parameters/{component}/{vhost}", view, none),
		on("PUT parameters/{component}/{vhost}/{name}", admin, refused("runtime parameters, shovels and federation are not supported")),
		on("GET global-parameters", view, none),
		on("PUT global-parameters/{name}", admin, refused("global parameters are not supported")),
		on("GET vhost-limits", view, none),
		on("GET vhost-limits/{vhost}", view, none),
		on("PUT vhost-limits/{vhost}/{name}", admin, refused("virtual host limits are not supported")),
		on("GET user-limits", admin, none),
		on("PUT user-limits/{user}/{name}", admin, refused("user limits are not supported")),
		on("GET feature-flags", view, none),
		on("GET deprecated-features", view, none),
		on("GET deprecated-features/used", view, none),
	}
}

func none(*call) (any, error) { return []object{}, nil }

func refused(reason string) func(*call) (any, error) {
	return func(*call) (any, error) { return nil, badRequest("%s", reason) }
}

// maxSegments is above that of the longest route.
const maxSegments = 8

// splitPath gives the unescaped segments below /api/, or nil. A final slash is ignored.
func splitPath(escaped string) []string {
	rest, ok := strings.CutPrefix(escaped, prefix)
	if !ok {
		return nil
	}
	segments := strings.SplitN(strings.TrimSuffix(rest, "/"), "/", maxSegments)
	for i := range segments {
		var err error
		if segments[i], err = url.PathUnescape(segments[i]); err != nil {
			return nil
		}
	}
	return segments
}

// matches takes no empty segment for a virtual host. It would stand for the caller's own, so a script
// with an unset variable would purge or delete there.
func (r *route) matches(segments []string) bool {
	return slices.EqualFunc(r.path, segments, func(want, got string) bool {
		if got == "" && (want == "{vhost}" || want == "{name}") {
			return false
		}
		return want[0] == '{' || want == got
	})
}

// find gives the route of a request, and the values of its wildcards.
func (s *Server) find(method, escapedPath string) (*route, map[string]string, error) {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	segments := splitPath(escapedPath)
	var allowed []string
	for i := range s.routes {
		r := &s.routes[i]
		if !r.matches(segments) {
			continue
		}
		if r.method != method {
			allowed = append(allowed, r.method)
			continue
		}
		values := map[string]string{}
		for i, part := range r.path {
			if part[0] == '{' {
				values[strings.Trim(part, "{}")] = segments[i]
			}
		}
		return r, values, nil
	}
	if allowed == nil {
		return nil, nil, errNotFound
	}
	slices.Sort(allowed)
	return nil, nil, wrongMethod(slices.Compact(allowed))
}
