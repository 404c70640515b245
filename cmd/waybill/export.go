package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/text/yamlfile"
)

func newExportTopologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the topology, as the YAML file that apply reads",
		Long: `Print a namespace's topics, subscriptions and sources, with the users and the quotas that you
manage, as the YAML file that apply reads. Settings that have their defaults are left out. Each secret
is written as ${NAME}, and the top of the file lists those variables. Whatever a file cannot hold
is named on standard error. A token in the path or the query of a URL is not known to be a secret,
and is written as it is.`,
		Example: "  waybill export > topology.yaml",
	}
	keepSecrets := cmd.Flags().Bool("keep-secrets", false, "use no variables: the file then keeps the secrets that this server has stored")
	return remote(cmd, func(ctx context.Context, s *session, _ []string) error {
		in, err := takeInventory(ctx, s.client)
		if err != nil {
			return err
		}
		e := &exporter{topology: topology{Topics: []client.Topic{}}}
		e.addNamespaceContents(in)
		if err := e.addAccess(ctx, s.client, in, flagOrVariable(cmd, "namespace") != ""); err != nil {
			return err
		}
		file := e.encode(e.protectTexts(*keepSecrets))
		if len(file) > yamlfile.MaxBytes {
			e.warnf("the file is larger than the %d bytes that apply reads: split it, and do not use --prune", yamlfile.MaxBytes)
		}
		printWarnings("", e.warnings)
		if s.asJSON {
			return s.json(&e.topology)
		}
		s.write(file)
		return s.err
	})
}

// exporter gathers a topology from a server.
type exporter struct {
	topology
	warnings []string
}

func (e *exporter) warnf(format string, args ...any) {
	e.warnings = append(e.warnings, fmt.Sprintf(format, args...))
}

func (e *exporter) encode(variables []string) []byte {
	if len(e.items()) == 0 {
		return []byte("topics: []\n")
	}
	var heading string
	if len(variables) > 0 {
		heading = "# Set these variables for \"waybill apply\":\n#   " + strings.Join(variables, "\n#   ") + "\n"
	}
	return append([]byte(heading), yamlfile.Encode(&e.topology)...)
}

func (e *exporter) addNamespaceContents(in *inventory) {
	var needed []itemID
	for _, sub := range in.subscriptions {
		id := subscriptionID(sub.Name)
		if reason := whyNotSubscription(&sub); reason != "" {
			e.warnf("%s is left out: %s", id, reason)
			continue
		}
		e.warnOfDoorSettings(id, sub.DoorSettings)
		if slices.ContainsFunc(sub.Bindings, isSNS) {
			e.warnf("%s: its SNS subscriptions are left out: on another server, subscribe again through SNS", id)
		}
		if p := sub.Push; p != nil && (mayHoldToken.MatchString(p.URL) || p.OAuth2 != nil && mayHoldToken.MatchString(p.OAuth2.TokenURL)) {
			e.warnf("%s: a URL of its push is written with its path and query: if those hold a token, put a variable in its place", id)
		}
		sub = declaredSubscription(sub)
		e.Subscriptions, needed = append(e.Subscriptions, sub), append(needed, needsOf(&sub)...)
	}
	for _, source := range in.sources {
		clearReadOnly(&source)
		e.Sources, needed = append(e.Sources, source), append(needed, needsOf(&source)...)
	}
	e.addTopics(in.topics, needed)
}

// addTopics takes even a topic that is better left to its door, if the file could not be applied without it.
func (e *exporter) addTopics(topics []client.Topic, needed []itemID) {
	waiting := map[itemID]*client.Topic{}
	for i := range topics {
		topic := &topics[i]
		waiting[topicID(topic.Name)] = topic
		if whyNotTopic(topic) == "" && !isAsTheServerMadeIt(topic) {
			needed = append(needed, topicID(topic.Name))
		}
	}
	for i := 0; i < len(needed); i++ {
		if topic := waiting[needed[i]]; topic != nil {
			delete(waiting, needed[i])
			needed = append(needed, needsOf(topic)...)
		}
	}
	for _, topic := range topics {
		if id := topicID(topic.Name); waiting[id] == nil {
			e.warnOfDoorSettings(id, topic.DoorSettings)
			e.Topics = append(e.Topics, declaredTopic(topic))
		} else if reason := whyNotTopic(&topic); reason != "" {
			e.warnf("%s is left out: %s", id, reason)
		}
	}
}

func (e *exporter) warnOfDoorSettings(id itemID, names []string) {
	if len(names) == 0 {
		return
	}
	e.warnf("%s is written without %s, which only that door can set", id, strings.Join(names, ", "))
	if slices.ContainsFunc(names, func(name string) bool { return doorOf(name) == client.AMQP }) {
		e.warnf("%s: on another server, let its AMQP client declare it before you apply the file", id)
	}
}

// mayHoldToken finds a URL with a query, or with a long part in its path.
var mayHoldToken = regexp.MustCompile(`\?|://.*/[^/]{16}`)

func isSNS(b client.Binding) bool { return b.SNS != nil }

func whyNotSubscription(s *client.Subscription) string {
	switch {
	case s.ShareGroup:
		return "it is a Kafka share group, which its consumers make"
	case s.MadeBy == client.SNS:
		return "it is an endpoint that subscribed through SNS"
	}
	return whyLeftToAMQP(s.MadeBy, s.Transient || s.AutoDelete, s.DoorSettings)
}

func whyNotTopic(t *client.Topic) string {
	return whyLeftToAMQP(t.MadeBy, t.Transient || t.AutoDelete, t.DoorSettings)
}

func whyLeftToAMQP(madeBy string, temporary bool, doorSettings []string) string {
	switch {
	case madeBy != client.AMQP:
		return ""
	case temporary:
		return "an AMQP client declared it as temporary"
	case len(doorSettings) > 0:
		// A copy without the arguments would refuse the client that declares it again.
		return "an AMQP client declared it with " + strings.Join(doorSettings, ", ") + ", which only that door can set"
	}
	return ""
}

func isAsTheServerMadeIt(t *client.Topic) bool {
	return makerOfTopic(t) == theServer && reflect.DeepEqual(declaredTopic(*t), ownTopic(t.Name))
}

// addAccess adds the namespaces and the users that the caller could apply: those of one namespace, or of all.
func (e *exporter) addAccess(ctx context.Context, c *client.Client, in *inventory, onlyOne bool) error {
	for _, u := range in.users {
		switch {
		case onlyOne && u.Namespace != in.namespace:
		case hasNoRights(&u):
			e.warnf("user %s is left out: apply makes no user who has no role and no grant", u.Name)
		default:
			e.Users = append(e.Users, client.User{Name: u.Name, Namespace: u.Namespace, Roles: u.Roles, Grants: u.Grants})
		}
	}
	for _, n := range in.namespaces {
		if own := n.Name == in.namespace; own && n.Quota == (client.Quota{}) || !own && onlyOne {
			continue
		}
		if n.Unavailable != "" {
			return fmt.Errorf("the quota of namespace %q cannot be read: %s", n.Name, n.Unavailable)
		}
		if len(e.Namespaces) == 0 {
			if _, err := c.PlanNamespace(ctx, client.Namespace{Name: n.Name}); client.StatusOf(err) == http.StatusForbidden {
				e.warnf("quotas are left out: only an admin of all namespaces may set them")
				return nil
			} else if err != nil {
				return err
			}
		}
		if n.Name != in.namespace && n.Usage != nil && n.Usage.Topics+n.Usage.Subscriptions > 0 {
			e.warnf("namespace %s has topics or subscriptions of its own: export them with --namespace", n.Name)
		}
		e.Namespaces = append(e.Namespaces, declareNamespace(n))
	}
	return nil
}

// protectTexts puts variables in the place of secrets, and keeps any other text from being taken
// for one. It returns the variables' names, in order.
func (e *exporter) protectTexts(keepSecrets bool) []string {
	items := e.items()
	for _, item := range items {
		rewriteExpandable(item.settings, func(_, text string) string { return escapeVariables(text) })
	}
	if keepSecrets {
		return nil
	}
	uses := map[string]int{}
	for _, item := range items {
		markSecrets(item.settings)
		replaceSecrets(item, func(place string) string {
			uses[variableFor(place)]++
			return client.Hidden
		})
	}
	variables := map[string]bool{}
	for _, item := range items {
		replaceSecrets(item, func(place string) string {
			name := variableFor(place)
			if uses[name] > 1 {
				name = distinctVariableFor(place)
			}
			variables[name] = true
			return "${" + name + "}"
		})
	}
	return slices.Sorted(maps.Keys(variables))
}
