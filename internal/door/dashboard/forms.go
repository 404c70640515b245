package dashboard

import (
	"maps"
	"slices"

	"waybill/internal/base/lists"
	"waybill/internal/core/route"
)

// This file lists what the forms show. A setting that the API has needs one line here, and one that
// is left out is kept as it is by every edit.

type section struct {
	Title    string
	Settings []setting
}

const (
	pushHeaders = "push.headers."
	// These two are not settings: adjustPush turns them into one.
	newHeaderName, newHeaderValue = "header_name", "header_value"
	variablesHint                 = "It can use key, event_type, version, headers and body."
	fieldHint                     = "One of key, type and header:NAME."
)

// subscriptionSections takes a nil tree for a subscription that is being created, as do the two below.
func subscriptionSections(stored tree) []section {
	delivery := []setting{
		{Path: "objective", Label: "Objective", Control: asDuration, Empty: "none", Hint: "An alert fires when the oldest pending event is older than this, such as 5m."},
		{Path: "order", Label: "Order", Control: asChoice, Options: []option{{"key", "Each key in order"}, {"none", "None"}}},
		{Path: "on_dead_letter", Label: "A dead letter", Control: asChoice, Options: []option{
			{"hold", "Holds its key"}, {"hold_failures", "Holds its key, unless it expired or overflowed"}, {"continue", "Lets its key go on"},
		}},
		{Path: "order_by", Label: "Order by", Empty: "key", Hint: fieldHint},
		{Path: "fair_by", Label: "Take turns by", Empty: "nothing: oldest first", Hint: "Keeps one tenant's flood from delaying the others. " + fieldHint},
		{Path: "lease", Label: "Lease", Control: asDuration, Hint: "How long a worker that pulls has for a delivery."},
	}
	if stored == nil {
		delivery = slices.Insert(delivery, 0, setting{
			Path: "start", Label: "Start", Control: asPoint, Hint: "With latest it takes only new events. For retained ones too: earliest, how long ago (2h), or a time.",
		})
	}
	sections := []section{pushSection(stored)}
	if remoteSettings(stored, "push.") == nil {
		sections = append(sections, section{"TLS and OAuth 2 for pushes", under("push.", loginSettings)})
	}
	return append(sections, []section{
		{"Delivery", delivery},
		{"Retries", []setting{
			{Path: "retry.initial", Label: "First wait", Control: asDuration, Hint: "It doubles with each failure."},
			{Path: "retry.max", Label: "Longest wait", Control: asDuration},
			{Path: "retry.max_attempts", Label: "Most attempts", Control: asCount, Empty: "no limit"},
			{Path: "retry.max_age", Label: "Give up after", Control: asDuration},
		}},
		{"Limits and dead letters", []setting{
			{Path: "ttl", Label: "TTL", Control: asDuration, Empty: "none", Hint: "How long a delivery may wait before it expires."},
			{Path: "record_retention", Label: "Keep settled records for", Control: asDuration},
			{Path: "limit.count", Part: "limit", Label: "Most that may wait", Control: asCount, Empty: "no limit"},
			{Path: "limit.bytes", Part: "limit", Label: "Most bytes that may wait", Control: asCount, Empty: "no limit"},
			{Path: "forward.topic", Part: "forward", Label: "Forward dead letters to the topic", Empty: "none"},
			{Path: "forward.subscription", Part: "forward", Label: "Forward dead letters to the subscription", Empty: "none"},
		}},
	}...)
}

func pushSection(stored tree) section {
	settings := remoteSettings(stored, "push.")
	if settings == nil {
		settings = endpointSettings(stored)
	}
	return section{"Push", append(settings,
		setting{Path: "push.transform", Label: "Transform", Control: asLines, Empty: "none: the body goes as it is",
			Hint: `CEL that gives the body to send, such as {"id": key, "total": body.total}. ` + variablesHint},
		setting{Path: "push.timeout", Label: "Timeout", Control: asDuration, Empty: "30s"},
		setting{Path: "push.concurrency", Label: "Concurrency", Control: asCount, Empty: "16"},
		setting{Path: "push.rate_per_second", Label: "Most pushes a second", Control: asRate, Empty: "no limit"})}
}

func endpointSettings(stored tree) []setting {
	settings := []setting{
		{Path: "push.url", Part: "push", Label: "Push to", Control: asAddress, Empty: "nowhere: workers pull", Removal: "Stop pushing, and let workers pull",
			Hint: "The whole URL. Only its host is shown again."},
		{Path: "push.secret", Label: "Signing secret", Control: asSecret, Removal: "Stop signing", Hint: "Signs each push, as Standard Webhooks does. It is never shown again."},
	}
	if valueAt(stored, "push.secret") != nil {
		settings[1].Hint = "After you give a new one, pushes are signed with the old one too, so that the endpoint can change over in its own time."
		settings = append(settings, setting{Path: "push.previous_secret", Label: "Old signing secret", Control: asRemoval, Removal: "Stop signing with the old secret"})
	}
	headers, _ := valueAt(stored, "push.headers").(tree)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		settings = append(settings, setting{Path: pushHeaders + name, Label: "Header " + name, Control: asSecret, Removal: "Remove " + name})
	}
	return append(settings,
		setting{Path: newHeaderName, Label: "Add a header: name", Empty: "such as Authorization"},
		setting{Path: newHeaderValue, Label: "Add a header: value", Control: asSecret})
}

// remoteSettings is nil unless the tree names another broker or a database. The prefix is empty for a source.
func remoteSettings(stored tree, prefix string) (settings []setting) {
	address := setting{Path: "url", Label: "Address", Control: asAddress, Hint: "The whole URL, with its user and password. Only its host is shown again."}
	kinds := map[string]struct{ both, source, push []setting }{
		"kafka": {
			both: []setting{
				{Path: "brokers", Label: "Brokers", Control: asWords, Hint: "HOST:PORT, with commas between."},
				{Path: "topic", Label: "Kafka topic"},
				{Path: "sasl.user", Part: "sasl", Label: "SASL user", Empty: "none"},
				{Path: "sasl.password", Label: "SASL password", Control: asSecret},
				{Path: "sasl.mechanism", Label: "SASL mechanism", Empty: "plain", Hint: "One of plain, scram-sha-256 and scram-sha-512."},
			},
			source: []setting{{Path: "group", Label: "Consumer group", Empty: "waybill.NAMESPACE.SOURCE"}},
		},
		"rabbitmq": {
			both: []setting{address},
			source: []setting{
				{Path: "queue", Label: "Queue"},
				{Path: "id_from", Label: "Dedup key from", Empty: "nothing", Hint: "One of message_id, correlation_id and header:NAME."},
				{Path: "key_from", Label: "Key from", Empty: "header:waybill-key"},
				{Path: "prefetch", Label: "Prefetch", Control: asCount, Empty: "1000"},
			},
			push: []setting{{Path: "exchange", Label: "Exchange", Empty: "the default one"}, {Path: "routing_key", Label: "Routing key", Empty: "the event's type"}},
		},
		"sqs": {
			both: []setting{
				{Path: "queue_url", Label: "Queue URL"},
				{Path: "region", Label: "Region", Empty: "the one in the URL"},
				{Path: "access_key_id", Label: "Access key id"},
				{Path: "secret_access_key", Label: "Secret access key", Control: asSecret},
				{Path: "session_token", Label: "Session token", Control: asSecret, Removal: "Remove the token"},
			},
			source: []setting{{Path: "concurrency", Label: "Concurrency", Control: asCount, Empty: "4, or 1 for a FIFO queue"}},
		},
		"outbox": {both: []setting{address, {Path: "table", Label: "Table", Empty: "waybill_outbox"}}},
	}
	for name, kind := range kinds {
		if valueAt(stored, prefix+name) == nil {
			continue
		}
		own := kind.source
		if prefix != "" {
			own = kind.push
		}
		settings = under(prefix+name+".", slices.Concat(kind.both, own, tlsSettings))
	}
	return settings
}

var tlsSettings = []setting{
	{Path: "tls.ca", Label: "Certificates to trust", Control: asLines, Empty: "the system's"},
	{Path: "tls.cert", Label: "Client certificate", Control: asLines, Empty: "none"},
	{Path: "tls.key", Label: "Client certificate's key", Control: asSecretLines, Removal: "Remove the key"},
}

var loginSettings = []setting{
	{Path: "tls.ca", Part: "tls", Label: "Certificates to trust", Control: asLines, Empty: "the system's"},
	{Path: "tls.server_name", Part: "tls", Label: "Name on the endpoint's certificate", Empty: "the URL's host"},
	{Path: "tls.cert", Part: "tls", Label: "Client certificate", Control: asLines, Empty: "none"},
	{Path: "tls.key", Label: "Client certificate's key", Control: asSecretLines, Removal: "Remove the key"},
	{Path: "oauth2.token_url", Part: "oauth2", Label: "Token URL", Empty: "none", Hint: "Each push carries a token from here. To stop that, empty this and the client id."},
	{Path: "oauth2.scopes", Label: "Scopes", Control: asWords, Empty: "none"},
	{Path: "oauth2.client_id", Part: "oauth2", Label: "Client id", Empty: "none"},
	{Path: "oauth2.client_secret", Label: "Client secret", Control: asSecret},
}

func under(prefix string, settings []setting) []setting {
	return lists.Map(settings, func(s setting) setting {
		if s.Path = prefix + s.Path; s.Part != "" {
			s.Part = prefix + s.Part
		}
		return s
	})
}

// credentialSections keeps of a form the secrets, and what goes with one.
func credentialSections(all func(tree) []section) func(tree) []section {
	return func(stored tree) []section {
		var kept []setting
		for _, s := range all(stored) {
			kept = append(kept, lists.Filter(s.Settings, func(s setting) bool {
				last := steps(s.Path)[len(steps(s.Path))-1]
				return s.Secret() || slices.Contains([]string{newHeaderName, "user", "access_key_id", "cert", "client_id"}, last)
			})...)
		}
		return []section{{"Secrets", kept}}
	}
}

func topicSections(stored tree) []section {
	log := []setting{
		{Path: "partitions", Label: "Partitions", Control: asCount, Hint: "They can only grow. Only Kafka groups need more than one: a subscription keeps each key in order with any number of workers."},
		{Path: "retention", Label: "Keep events for", Control: asDuration, Hint: "Such as 12h, 30d or forever. An event that is still owed to someone stays longer."},
		{Path: "retention_bytes", Label: "Most bytes in a partition", Control: asCount, Empty: "no limit"},
		{Path: "dedup_window", Label: "Remember dedup keys for", Control: asDuration},
		{Path: "compact", Label: "Compact", Control: asFlag, Hint: "Removes each event that a later one of its key has superseded."},
	}
	var routing []setting
	if stored == nil {
		routing = append(routing, setting{Path: "routing", Label: "Bindings choose events by", Control: asChoice, Hint: "This cannot be changed later.", Options: []option{
			{string(route.Topic), "topic: a pattern of their type"}, {string(route.Direct), "direct: their exact type"}, {string(route.Fanout), "fanout: each takes all"},
			{string(route.Headers), "headers: their headers"}, {string(route.Hash), "hash: each takes a share of the keys"},
		}})
	}
	if stored["routing"] == string(route.Hash) {
		routing = append(routing, setting{Path: "hash_by", Label: "Spread by", Empty: "key", Hint: fieldHint})
	}
	routing = append(routing, setting{Path: "alternate", Label: "Alternate topic", Empty: "none", Hint: "Routes the events that match no binding of this one."})
	return []section{{"Routing", routing}, {"Log", log}}
}

func sourceSections(stored tree) []section {
	return []section{
		{"Reads from", remoteSettings(stored, "")},
		{"Publishes to", []setting{
			{Path: "topic", Label: "Topic"},
			{Path: "max_lag", Label: "Alert when more wait upstream than", Control: asCount, Empty: "no alert"},
		}},
	}
}

// bindingSettings have paths within one binding.
var bindingSettings = []setting{
	{Path: "pattern", Routing: route.Topic, Label: "Pattern", Empty: "every event", Hint: "Matches the event's type, word by word between dots: * is one word and # any number."},
	{Path: "pattern", Name: "type", Routing: route.Direct, Label: "Type", Empty: "every event", Hint: "Must equal the event's type. A direct topic has no wildcards."},
	{Path: "pattern", Name: "weight", Routing: route.Hash, Label: "Weight", Empty: "1", Hint: "Each key goes to one binding. One with twice the weight gets twice as many keys."},
	{Path: "headers", Routing: route.Headers, Label: "Headers", Control: asConditions, Empty: "every event", Hint: "One on each line: NAME=VALUE, or NAME alone for any value."},
	{Path: "match_any", Routing: route.Headers, Label: "One matching header is enough", Control: asFlag},
	{Path: "filter", Label: "Filter", Control: asLines, Empty: "none", Hint: "CEL that an event must also pass, such as body.total > 100. " + variablesHint},
}
