package dashboard

import (
	"context"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"waybill/internal/admin/settings"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
	"waybill/internal/push"
)

var (
	postedForm = regexp.MustCompile(`(?s)<main.*?<form [^>]*method="post" action="([^"]*)">(.*?)</form>`)
	controls   = regexp.MustCompile(`(?s)<input [^>]*>|<select .*?</select>|<textarea .*?</textarea>`)
	nameOf     = regexp.MustCompile(` name="([^"]*)"`)
	valueOf    = regexp.MustCompile(`(?s) value="([^"]*)"|^<textarea[^>]*>\n?(.*)</textarea>`)
	chosenOf   = regexp.MustCompile(`<option value="([^"]*)"[^>]* selected>`)
)

// submit sends the page's form as a browser would, with some fields filled in.
func (r reply) submit(namesAndValues ...string) reply {
	r.site.t.Helper()
	match := postedForm.FindStringSubmatch(r.Body.String())
	if match == nil {
		r.site.t.Fatalf("there is no form in: %s", r.text())
	}
	form, offered := url.Values{}, map[string]bool{"step": true, "and_later": true}
	for _, control := range controls.FindAllString(match[2], -1) {
		name, value := html.UnescapeString(nameOf.FindStringSubmatch(control)[1]), ""
		if chosen := chosenOf.FindStringSubmatch(control); chosen != nil {
			value = chosen[1]
		} else if given := valueOf.FindStringSubmatch(control); given != nil {
			value = given[1] + given[2]
		}
		if offered[name] = true; !strings.Contains(control, `type="checkbox"`) || strings.Contains(control, " checked") {
			form.Add(name, html.UnescapeString(value))
		}
	}
	for i := 0; i < len(namesAndValues); i += 2 {
		if !offered[namesAndValues[i]] {
			r.site.t.Fatalf("the form has no field %s", namesAndValues[i])
		}
		form.Set(namesAndValues[i], namesAndValues[i+1])
	}
	return r.site.post(match[1], form)
}

func (r reply) save() reply {
	r.site.t.Helper()
	r.omits("hush")
	return r.submit("step", "save").says(http.StatusOK, "Saved.")
}

func (s *site) settings(name string) catalog.Subscription {
	sub := sure(s.ns.Subscriptions.Get(name))
	sub.UpdatedAt = time.Time{}
	return sub
}

func (s *site) expect(what string, got, want any) {
	s.t.Helper()
	if !reflect.DeepEqual(got, want) {
		s.t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func (s *site) subscribeHook(address string) {
	s.subscribe("hook", func(sub *catalog.Subscription) {
		sub.Push = &catalog.Push{URL: address, Secret: "hush-1", Headers: map[string]string{"Authorization": "hush-old", "X.Tenant": "hush-tenant"}}
	})
}

func TestAnEditKeepsWhatTheFormDoesNotShow(t *testing.T) {
	s := newSite(t)
	s.subscribe("hook", func(sub *catalog.Subscription) {
		sub.Push = &catalog.Push{
			URL: "https://u:hush@a.example/hush?hush", Secret: "hush-2", PreviousSecret: "hush-1", Headers: map[string]string{"X.Key": "hush"},
			StatusClasses: map[int]ledger.Class{404: ledger.Gone}, BreakerFailures: -1,
		}
		sub.Bindings[0].Tag, sub.Bindings[0].Exact = "tagged", true
		sub.Delay, sub.Notes, sub.MaxPriority, sub.IdleExpiry = time.Minute, map[string]string{"amqp": "note"}, 3, time.Hour
		sub.Limit, sub.Forward = &catalog.LengthLimit{Count: 5, Bytes: -1, Overflow: catalog.RejectNew}, &catalog.Forward{Type: new("dead")}
	})
	want := s.settings("hook")
	form := s.get("edit-subscription?name=hook").says(http.StatusOK, "Header X.Key")
	form.omits("hush")
	form.submit().says(http.StatusOK, "Nothing would change").omits(`id="confirm"`)

	review := form.submit("objective", "5m").says(http.StatusOK, "Make 1 change to hook?", "Objective none 5m", "Warning: limit:")
	s.expect("after the review", s.settings("hook"), want)
	review.save().says(http.StatusOK, "Timeout 30s", "Concurrency 16", "Headers X.Key", "with two secrets", "update hook objective").omits("hush")
	want.Objective = 5 * time.Minute
	s.expect("after saving", s.settings("hook"), want)
}

func TestEverySettingOfAFormIsOneThatTheAPIHas(t *testing.T) {
	has := func(shape reflect.Type, path string) bool {
		for _, step := range steps(path) {
			if shape.Kind() == reflect.Pointer {
				shape = shape.Elem()
			}
			found := false
			for _, f := range reflect.VisibleFields(shape) {
				if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name == step {
					shape, found = f.Type, true
				}
			}
			if !found {
				return false
			}
		}
		return true
	}
	check := func(shape any, sections []section) {
		for _, section := range sections {
			for _, s := range section.Settings {
				if s.Path != newHeaderName && s.Path != newHeaderValue && !has(reflect.TypeOf(shape), s.Path) {
					t.Errorf("%T has no %s", shape, s.Path)
				}
			}
		}
	}
	subscription, topic := settings.Subscriptions.Shape(catalog.Subscription{}), settings.Topics.Shape(catalog.Topic{Bindings: []route.Binding{{}}})
	for _, kind := range []string{"secret", "kafka", "rabbitmq", "sqs"} {
		check(subscription, subscriptionSections(tree{"push": tree{kind: tree{}}}))
	}
	for _, kind := range []string{"kafka", "rabbitmq", "sqs", "outbox"} {
		check(bridge.Source{}.Shape(settings.Hidden), sourceSections(tree{kind: tree{}}))
	}
	check(subscription, subscriptionSections(nil))
	check(topic, append(topicSections(nil), topicSections(tree{"routing": "hash"})...))
	check(topic.Bindings[0], []section{{Settings: bindingSettings}})
}

func TestAnEditUndoesNobodyElsesAndSavesOnlyThePlanThatWasShown(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	form := s.get("edit-subscription?name=email")
	meanwhile := func(lease, objective time.Duration) {
		s.subscribe("email", func(sub *catalog.Subscription) {
			sub.Lease, sub.Objective, sub.Bindings = lease, objective, append(sub.Bindings, route.Binding{Topic: "shipments", Pattern: "theirs"})
		})
	}
	meanwhile(time.Hour, 0)
	review := form.submit("objective", "5m", "topic", "shipments", "pattern", "ours").says(http.StatusOK, "Make 2 changes")
	meanwhile(time.Hour, time.Second)
	review.submit("step", "save").says(http.StatusConflict, "Nothing was saved", "Objective 1s 5m").save()
	got := s.settings("email")
	s.expect("the settings", []any{got.Lease, got.Objective, len(got.Bindings)}, []any{time.Hour, 5 * time.Minute, 3})

	form = s.get("edit-subscription?name=email")
	s.subscribe("email")
	theirs := bindingID(tree{"topic": "shipments", "pattern": "theirs"})
	form.submit(theirs+"pattern", "other").says(http.StatusConflict, "changed or removed by someone else")
}

func TestClearingTheLastOfAPartRemovesIt(t *testing.T) {
	s := newSite(t)
	s.subscribeHook("https://a.example/")
	edit := func(namesAndValues ...string) catalog.Subscription {
		t.Helper()
		s.get("edit-subscription?name=hook").submit(namesAndValues...).says(http.StatusOK).save()
		return s.settings("hook")
	}
	s.expect("a forward", edit("forward.topic", "shipments", "limit.count", "7").Forward, &catalog.Forward{Topic: "shipments"})
	s.expect("another", edit("forward.topic", "", "forward.subscription", "x").Forward, &catalog.Forward{Subscription: "x"})
	got := edit("forward.subscription", "", "limit.count", "", "remove.push.url", "on", "push.timeout", "1s")
	s.expect("what is left", []bool{got.Forward != nil, got.Limit != nil, got.Push != nil}, []bool{false, false, false})
}

func TestRotatingSecrets(t *testing.T) {
	s := newSite(t)
	s.subscribeHook("https://a.example/hush")
	rotate := func(namesAndValues ...string) reply {
		t.Helper()
		return s.get("rotate-subscription?name=hook").submit(namesAndValues...)
	}
	rotate("push.secret", "hush-2", "push.headers.Authorization", "hush-new").
		says(http.StatusOK, "Signing secret set the one that you typed", "goes on signing", "Header Authorization").
		submit("step", "back").says(http.StatusOK, "Rotate the secrets").submit().save()
	s.expect("after a rotation", *s.settings("hook").Push, catalog.Push{
		URL: "https://a.example/hush", Secret: "hush-2", PreviousSecret: "hush-1", Headers: map[string]string{"Authorization": "hush-new", "X.Tenant": "hush-tenant"},
	})

	rotate("push.url", "https://b.example/hush").says(http.StatusOK, "https://a.example/… https://b.example/…", "now go to another host").omits("hush")
	rotate("header_name", "X-New").says(http.StatusUnprocessableEntity, "both a name and a value")
	rotate("push.secret", "hush-3", "remove.push.previous_secret", "on", "remove.push.headers.X.Tenant", "on", "header_name", "X-New", "header_value", "hush").save()
	s.expect("after replacing a leaked secret", *s.settings("hook").Push, catalog.Push{
		URL: "https://a.example/hush", Secret: "hush-3", Headers: map[string]string{"Authorization": "hush-new", "X-New": "hush"},
	})
	rotate("remove.push.secret", "on").says(http.StatusOK, "no longer signed").save()
}

func TestARefusedFormDoesNotTurnASignedPushIntoAnUnsignedOne(t *testing.T) {
	s := newSite(t)
	refused := s.get("new-subscription?topic=shipments").
		submit("name", "hook", "push.url", "https://a.example/hush", "push.secret", "hush-hush", "objective", "soon").says(http.StatusUnprocessableEntity, "Objective:")
	refused.omits("hush")
	// This is what a restart does to it.
	refused.submit("objective", "", "sealed.push.secret", "unreadable").says(http.StatusUnprocessableEntity, "type it again").
		submit().says(http.StatusUnprocessableEntity, "type it again")

	for range 2 {
		refused.submit("objective", "", "start", "latest").says(http.StatusOK, "Created.")
	}
	s.expect("the push", *s.settings("hook").Push, catalog.Push{URL: "https://a.example/hush", Secret: "hush-hush"})
}

func TestTheBindingFormFollowsTheRouting(t *testing.T) {
	s := newSite(t)
	for routing, want := range map[string]route.Binding{
		"topic": {Pattern: "a.*"}, "direct": {Pattern: "a.b"}, "fanout": {}, "hash": {Pattern: "3"},
		"headers": {Headers: []route.HeaderMatch{{Name: "region", Value: []byte("eu=1")}, {Name: "urgent", Present: true}}, MatchAny: true},
	} {
		s.get("new-topic").submit("name", routing, "routing", routing).says(http.StatusOK, "Created.", routing+" routing")
		// What was typed for another kind of topic is still in the form, though hidden.
		s.get("new-subscription").submit("name", routing, "topic", routing, "pattern", "a.*", "type", "a.b", "weight", "3",
			"headers", "region = eu=1\r\n\r\nurgent\r\n", "match_any", "true").says(http.StatusOK, "Created.").omits("Warning")
		want.Topic = routing
		s.expect(routing, s.settings(routing).Bindings, []route.Binding{want})
	}
	s.get("subscription?name=headers").says(http.StatusOK, "one of the headers region=eu=1, urgent")
	s.get("edit-subscription?name=hash").submit("topic", "hash", "weight", "a.*").says(http.StatusUnprocessableEntity, "is a weight")

	typed := route.HeaderMatch{Name: "n", Value: []byte{0xff}, Type: "bytes"}
	s.subscribe("typed", func(sub *catalog.Subscription) {
		sub.Bindings = append(sub.Bindings, route.Binding{Topic: "headers", Tag: "t", Headers: []route.HeaderMatch{typed}})
	})
	stored := settings.Subscriptions.Tree(s.settings("typed"))["bindings"].([]any)
	s.get("edit-subscription?name=typed").submit("remove."+bindingID(stored[0]), "on", bindingID(stored[1])+"headers", "n=base64:/w==\nm=1").
		says(http.StatusOK, "Binding to shipments all events none", "Binding to headers").save()
	s.expect("the bindings", s.settings("typed").Bindings, []route.Binding{{Topic: "headers", Tag: "t", Headers: []route.HeaderMatch{typed, {Name: "m", Value: []byte("1")}}}})
}

func TestEditingATopicAndASource(t *testing.T) {
	s := newSite(t)
	s.get("edit-topic?name=shipments").submit("partitions", "1").says(http.StatusConflict, "can only grow").
		submit("partitions", "4", "retention", "forever").says(http.StatusOK, "Partitions 2 4", "Keep events for 7d forever").save().says(http.StatusOK, "kept forever")

	sources := s.pages.config.Sources
	sure(sources.Put(t.Context(), s.ns, "in", func(source *bridge.Source, _ bool) error {
		source.Topic, source.Paused = "shipments", true
		source.Kafka = &bridge.KafkaSource{Start: "latest", Kafka: remote.Kafka{Brokers: []string{"a.example:1"}, Topic: "t", SASL: &remote.SASL{User: "u", Password: "hush-1"}}}
		return nil
	}))
	want := sure(sources.Get(t.Context(), s.ns, "in"))
	s.get("edit-source?name=in").submit("kafka.brokers", "b.example:1").says(http.StatusUnprocessableEntity, "password must be given").omits("hush")
	s.get("edit-source?name=in").submit("max_lag", "9").save()
	s.get("rotate-source?name=in").submit("kafka.sasl.password", "hush-2").says(http.StatusOK, "SASL password set").save()
	want.MaxLag, want.Kafka.SASL.Password = 9, "hush-2"
	s.expect("the source", sure(sources.Get(t.Context(), s.ns, "in")), want)

	s.get("delete-topic?name=shipments").says(http.StatusOK, `source "in" publishes here`)
	s.get("delete-source?name=in").says(http.StatusOK, "stops reading").submit().says(http.StatusOK, "Deleted.", "No sources yet")
	s.get("activity").says(http.StatusOK, "delete source in", "update source in kafka.sasl.password")
}

func TestADeletionKeepsToWhatItShowed(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.subscribe("jobs", func(sub *catalog.Subscription) { sub.Forward = &catalog.Forward{Subscription: "email"} })
	s.publish("a")
	subscription := s.get("delete-subscription?name=email").says(http.StatusOK, "1 pending record and 0 dead letters", `"jobs" forwards its dead letters here`)
	topic := s.get("delete-topic?name=shipments").says(http.StatusOK, "1 event", `"email" loses its binding`)
	s.publish("b")

	again := subscription.submit().says(http.StatusConflict, "Nothing was deleted", "2 pending records")
	for range 2 {
		again.submit().says(http.StatusOK, "Deleted.", "jobs").omits("email")
	}
	again = topic.submit().says(http.StatusConflict, "Nothing was deleted", "2 events")
	s.publish("c")
	again.submit("and_later", "yes").says(http.StatusOK, "Deleted.", "No topics yet")
}

func TestATestPushTouchesNoRecord(t *testing.T) {
	var requests []string
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests = append(requests, r.Header.Get("Waybill-Header-Test")+" "+r.Header.Get("Waybill-Type")+" "+string(body))
		if token := r.Header.Get("Authorization"); token != "hush-new" || r.Header.Get("Webhook-Signature") == "" {
			http.Error(w, "expired: "+token, http.StatusUnauthorized)
		}
	}))
	defer endpoint.Close()
	s := newSite(t)
	s.pages.config.Push = func(ctx context.Context, _ *broker.Namespace, sub catalog.Subscription, e *event.Event) ledger.Outcome {
		return push.HTTP(push.Guard{AllowPrivate: true}, nil).SendOnce(ctx, sub, e)
	}
	s.subscribeHook(endpoint.URL)
	s.publish("waiting")
	stats, stored := s.stats("hook"), s.settings("hook")

	s.get("test-push?name=hook").submit("type", "order.paid", "body", "a\r\nb").says(http.StatusOK, "failed", "401", "class auth", "expired: [hidden]").omits("hush")
	s.get("rotate-subscription?name=hook").submit("push.headers.Authorization", "hush-new").submit("step", "test").says(http.StatusOK, "accepted with 200", "Save")
	s.expect("the requests", requests, []string{"true order.paid a\nb", `true waybill.test {"test":true}`})
	s.expect("the stats", s.stats("hook"), stats)
	s.expect("the settings", s.settings("hook"), stored)
	s.get("activity").says(http.StatusOK, "test-push hook accepted", "test-push hook auth")

	s.subscribe("pulled")
	s.get("test-push?name=pulled").submit().says(http.StatusConflict, "nowhere to push to")
}

func TestATestEventIsPublishedOnce(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	form := s.get("publish?name=shipments").submit("key", "k", "headers", "region").says(http.StatusUnprocessableEntity, "NAME=VALUE")
	for range 2 {
		form.submit("headers", "region=eu").says(http.StatusOK, "Published.", "email Pending", `"test": true`, "region eu")
	}
	s.expect("pending", s.stats("email").Pending, int64(1))
	if !strings.Contains(s.get("activity").says(http.StatusOK, "publish topic shipments").Body.String(), `href="event?id=`) {
		t.Error("the action does not link to its event")
	}
}
