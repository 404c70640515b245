package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
)

// warnings are about settings that are accepted, because programs may rely on that, and that will
// not do what they seem to. Each starts with its field's name in the API. None quotes a secret.
type warnings []string

// maxWarnings bounds one list, since a subscription may have thousands of bindings.
const maxWarnings = 20

func (w *warnings) addIf(applies bool, format string, args ...any) {
	if !applies || len(*w) == maxWarnings {
		return
	}
	if text := fmt.Sprintf(format, args...); !slices.Contains(*w, text) {
		*w = append(*w, text)
	}
}

// TopicWarnings says which of a topic's settings will not do what they seem to.
func TopicWarnings(ns *broker.Namespace, t catalog.Topic) []string {
	var w warnings
	w.addIf(t.HashBy != "" && t.Routing != route.Hash, "hash_by: it has no effect on a %s topic, only on a hash topic", t.Routing)
	w.field("hash_by", t.HashBy)
	w.retention("", t.Retention)
	w.compaction(t)
	_, hasArchive := ns.Logs.Archive()
	w.addIf(t.LocalRetention != nil && !hasArchive && !ns.IsStandIn(), "local_retention: it has no effect, because the server was started without --archive")
	if t.Alternate != "" && t.Alternate != t.Name {
		_, err := ns.Topics.Settings(t.Alternate)
		w.addIf(errors.Is(err, errs.ErrNotFound), "alternate: %s", Missing("topic", t.Alternate))
	}
	for i := 0; t.Collect && i < len(t.Bindings); i++ {
		if source, err := ns.Topics.Settings(t.Bindings[i].Topic); err == nil && source.Collect && source.Name != t.Name {
			w.addIf(true, "collect: a copy is not collected again, so this topic gets only what is published straight to %q", source.Name)
			break
		}
	}
	w.bindings(t.Bindings, routingIn(ns))
	return w
}

// SubscriptionWarnings says which of a subscription's settings will not do what they seem to.
func SubscriptionWarnings(ns *broker.Namespace, s catalog.Subscription) []string {
	var w warnings
	w.heldKeys(s)
	w.addIf(!s.Ordered && s.OrderBy != "", "order_by: it keeps nothing in order while order is none")
	w.addIf(!s.Ordered && s.HoldOnDeadLetter && s.HoldOnlyFailures, "on_dead_letter: hold_failures holds no key while order is none")
	w.field("order_by", s.OrderBy)
	w.field("fair_by", s.FairBy)
	w.addIf(s.FairBy == event.FieldType && takesOneType(s.Bindings, routingIn(ns)), "fair_by: the bindings take events of one type only, so there is nothing to take turns with")
	w.retention("inbox.", s.Inbox)
	if limit := s.Limit; limit != nil {
		w.addIf(!bounds(limit), "limit: it has neither count nor bytes, so it limits nothing")
		w.addIf(limit.Overflow == catalog.RejectNewAndForward && s.Forward == nil,
			"limit.overflow: there is no forward, so %s forwards nothing", limit.Overflow)
	}
	if to := s.Forward; to != nil && to.Topic != "" {
		_, err := ns.Topics.Settings(to.Topic)
		w.addIf(errors.Is(err, errs.ErrNotFound), "forward.topic: %s", Missing("topic", to.Topic))
	} else if to != nil && to.Subscription != "" && to.Subscription != s.Name {
		_, err := ns.Subscriptions.Settings(to.Subscription)
		w.addIf(errors.Is(err, errs.ErrNotFound), "forward.subscription: %s", Missing("subscription", to.Subscription))
	}
	if s.Push != nil && s.Push.OAuth2 != nil {
		w.addIf(inTheClear(s.Push.OAuth2.TokenURL), "push.oauth2.token_url: it is not https, so the client secret is sent in the clear")
		w.addIf(inTheClear(s.Push.URL), "push.url: it is not https, so the token is sent in the clear")
	}
	if s.ShareGroup {
		w.shareGroup(s)
	} else {
		w.bindings(s.Bindings, routingIn(ns))
	}
	return w
}

// SubscriptionChangeWarnings are those that only the change from before to asked shows.
func SubscriptionChangeWarnings(before, asked catalog.Subscription, given Given) []string {
	var w warnings
	w.addIf(!asked.Start.Equal(before.Start), "start: it is read only when a subscription is created; to deliver earlier events, replay them")
	if before.Push != nil && asked.Push != nil {
		w.pushCredentials(before.Push, asked.Push, given)
	}
	return append(w, LostFilterWarnings(before.Bindings, asked.Bindings)...)
}

// Upstream is what the warnings need of a source, whose own package depends on this one.
type Upstream struct {
	// Remote is nil for a source that is new, and a *remote.Kafka for Kafka.
	remote.Remote
	KafkaGroup, KafkaStart string
}

// SourceChangeWarnings is SubscriptionChangeWarnings for a source.
func SourceChangeWarnings(before, asked Upstream, given Given) []string {
	var w warnings
	was, _ := before.Remote.(*remote.Kafka)
	now, _ := asked.Remote.(*remote.Kafka)
	if was != nil && now != nil && was.Topic == now.Topic && before.KafkaGroup == asked.KafkaGroup {
		w.addIf(cmp.Or(before.KafkaStart, "earliest") != cmp.Or(asked.KafkaStart, "earliest"),
			"kafka.start: it has no effect where the group has offsets; to begin again, give another kafka.group")
	}
	w.remoteCredentials(nil, before.Remote, asked.Remote, given)
	return w
}

// BindingWarnings is the part of the warnings that depends on the topics bound to, for a caller
// who knows of topics that are yet to be made. routingOf gives "" for a topic to pass over.
func BindingWarnings(bindings []route.Binding, routingOf func(topic string) route.Kind) []string {
	var w warnings
	w.bindings(bindings, routingOf)
	return w
}

// Missing is the warning, after its field's name, that a topic or subscription does not exist.
// A caller who is about to make it can drop that warning.
func Missing(kind, name string) string {
	return fmt.Sprintf("there is no %s %q, so this has no effect until there is", kind, name)
}

func takesOneType(bindings []route.Binding, routingOf func(string) route.Kind) bool {
	return len(bindings) > 0 && !slices.ContainsFunc(bindings, func(b route.Binding) bool {
		routing := routingOf(b.Topic)
		literal := routing == route.Direct || routing == route.Topic && !strings.ContainsAny(b.Pattern, "*#")
		return !literal || b.Pattern == "" || b.Pattern != bindings[0].Pattern
	})
}

func bounds(limit *catalog.LengthLimit) bool {
	return limit != nil && (limit.Count >= 0 || limit.Bytes >= 0)
}

// heldKeys warns where an event that no worker ever failed on stays as a dead letter, with its key.
func (w *warnings) heldKeys(s catalog.Subscription) {
	if !s.Ordered || !s.HoldOnDeadLetter || s.HoldOnlyFailures || s.BriefDeadLetters {
		return
	}
	const text = "%s: with on_dead_letter hold, an event that %s blocks its key until someone redrives or discards it; hold_failures lets the key go on"
	w.addIf(s.HasTTL && (s.Forward == nil || s.Forward.SkipExpired), text, "ttl", "expires")
	w.addIf(bounds(s.Limit) && (s.Forward == nil || s.Limit.Overflow == catalog.RejectNew), text, "limit", "overflows")
}

func (w *warnings) retention(prefix string, r catalog.Retention) {
	w.addIf(r.Age == 0 && r.Bytes > 0, "%sretention_bytes: it has no effect while %[1]sretention is 0s, which keeps nothing", prefix)
}

func (w *warnings) field(setting string, f event.Field) {
	if name, isHeader := strings.CutPrefix(string(f), string(event.FieldHeader)); isHeader {
		w.headerName(setting, name)
	}
}

// headerName catches the name of an HTTP request's header, given for that of the event's.
func (w *warnings) headerName(setting, name string) {
	const text = "%s: what is published in the HTTP header %q is the event's header %q"
	own, isOwn := strings.CutPrefix(strings.ToLower(name), "waybill-header-")
	w.addIf(isOwn, text, setting, name, own)
	attribute, isAttribute := strings.CutPrefix(strings.ToLower(name), "ce-")
	w.addIf(isAttribute && attribute != "type", text, setting, name, "ce_"+attribute)
}

func routingIn(ns *broker.Namespace) func(string) route.Kind {
	return func(name string) route.Kind {
		t, _ := ns.Topics.Settings(name) // A put refuses a binding to a topic that is missing.
		return t.Routing
	}
}

func (w *warnings) bindings(bindings []route.Binding, routingOf func(string) route.Kind) {
	for _, b := range bindings {
		routing := routingOf(b.Topic)
		switch routing {
		case "":
			continue
		case route.Fanout:
			w.addIf(b.Pattern != "", "bindings: %q is a fanout topic, which ignores the pattern and delivers every event", b.Topic)
		case route.Headers:
			w.addIf(b.Pattern != "", "bindings: %q is a headers topic, which ignores the pattern and matches only on headers", b.Topic)
			w.addIf(b.MatchAny && len(b.Headers) == 0, "bindings: match_any with no headers matches nothing on %q", b.Topic)
		case route.Direct:
			w.addIf(strings.ContainsAny(b.Pattern, "*#"), "bindings: %q is a direct topic, which has no wildcards, so the pattern %q matches only that very type", b.Topic, b.Pattern)
		case route.Topic:
			w.addIf(slices.ContainsFunc(strings.Split(b.Pattern, "."), hasLiteralWildcard),
				"bindings: in the pattern %q, * or # is a wildcard only as a whole word between dots", b.Pattern)
		}
		w.addIf(b.SNS == nil && strings.HasPrefix(b.Tag, route.SNSTag),
			"bindings: the tag %q names no SNS subscription, so that binding has no filter policy and no envelope", b.Tag)
		w.addIf(b.Filter != "" && routing == route.Hash,
			"bindings: %q is a hash topic, which picks one binding for an event before any filter runs, so what this filter refuses goes to no other", b.Topic)
		w.addIf(b.MatchAny && routing != route.Headers, "bindings: match_any has no effect on %q, which is a %s topic", b.Topic, routing)
		for _, h := range b.Headers {
			w.addIf(h.Present && len(h.Value) > 0, "bindings: the value of header %q is ignored, because present matches any value", h.Name)
			w.headerName("bindings", h.Name)
		}
	}
}

func hasLiteralWildcard(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") }
