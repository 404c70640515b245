package dashboard

import (
	"cmp"
	"net/url"
	"strconv"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/door/common/httpguard"
	"waybill/internal/event"
)

// form is a page that makes something. After a refusal it comes back with what was typed.
type form struct {
	Admin   bool
	Problem string
	// Choices fills the form's one list.
	Choices []string
	values  url.Values
}

func (f form) Typed(name string) string { return f.values.Get(name) }

// Signed reports that a signing secret was typed into this form, now or before a refusal. The
// secret is never put into a page, so the form must remember that it has to be typed again.
func (f form) Signed() bool { return f.Typed("secret") != "" || f.Typed("signed") != "" }

func (v *Visit) form(choices []string, refusal error) (any, error) {
	problem, err := v.formProblem(refusal)
	return form{Admin: v.Admin(), Problem: problem, Choices: choices, values: v.request.Form}, err
}

// formProblem turns an error that the visitor can correct into words for beside their form.
// Any other comes back as it is.
func (v *Visit) formProblem(err error) (string, error) {
	if status := httpguard.StatusOf(err); err != nil && status < 500 {
		v.status = status
		return sentence(err), nil
	}
	return "", err
}

var routingKinds = []string{string(route.Topic), string(route.Direct), string(route.Fanout), string(route.Headers), string(route.Hash)}

func topicForm(v *Visit) (any, error) { return v.form(routingKinds, nil) }

func createTopic(v *Visit) (any, error) {
	name := v.field("name")
	edit := func(t *catalog.Topic, exists bool) error {
		if exists {
			return errs.Conflict("there is already a topic named %q", name)
		}
		t.Routing = cmp.Or(route.Kind(v.Param("routing")), t.Routing)
		return cmp.Or(v.readCount("partitions", &t.Partitions), v.readDuration("retention", &t.Retention.Age))
	}
	err := v.change(func() error {
		_, err := v.NS.Topics.Put(v.Ctx, name, edit)
		return err
	})
	if err != nil {
		return v.form(routingKinds, err)
	}
	v.Record(audit.On(audit.Create, "topic", name))
	return Redirect(link("topic", "name", name, "done", string(audit.Create))), nil
}

func subscriptionForm(v *Visit) (any, error) { return v.subscriptionForm(nil) }

func (v *Visit) subscriptionForm(refusal error) (any, error) {
	topics, err := v.NS.Topics.List()
	if err != nil {
		return nil, err
	}
	names := lists.Map(topics, func(t catalog.Topic) string { return t.Name })
	return v.form(names, refusal)
}

func createSubscription(v *Visit) (any, error) {
	name := v.field("name")
	edit := func(s *catalog.Subscription, exists bool) (err error) {
		if exists {
			return errs.Conflict("there is already a subscription named %q", name)
		}
		s.Bindings = []route.Binding{{Topic: v.Param("topic"), Pattern: v.field("pattern")}}
		s.Ordered, s.FairBy = v.Param("order") != "none", event.Field(v.field("fair_by"))
		s.HoldOnDeadLetter, s.HoldOnlyFailures = v.Param("on_dead_letter") != "continue", v.Param("on_dead_letter") == "hold_failures"
		if push := (catalog.Push{URL: v.field("url"), Secret: v.field("secret")}); push.URL != "" || push.Secret != "" {
			s.Push = &push
		}
		if s.Push != nil && s.Push.Secret == "" && v.Param("signed") != "" {
			return errs.Invalid(`type the signing secret again, or clear "Sign each push"`)
		}
		if start := v.field("start"); start != "" {
			s.Start, err = admin.ParseTypedPoint(start, v.Now)
		}
		return cmp.Or(err, v.readDuration("objective", &s.Objective), v.readCount("max_attempts", &s.Retry.MaxAttempts))
	}
	err := v.change(func() error {
		_, err := v.NS.Subscriptions.Put(v.Ctx, name, edit)
		return err
	})
	if err != nil {
		return v.subscriptionForm(err)
	}
	v.Record(audit.Action{Verb: audit.Create, Subscription: name})
	return Redirect(link("subscription", "name", name, "done", string(audit.Create))), nil
}

// readCount and readDuration leave the default in place if the field is empty.
func (v *Visit) readCount(field string, into *int) (err error) {
	if text := v.field(field); text != "" {
		if *into, err = strconv.Atoi(text); err != nil {
			return errs.Invalid("%s: %q is not a whole number", field, text)
		}
	}
	return nil
}

func (v *Visit) readDuration(field string, into *time.Duration) error {
	if text := v.field(field); text != "" {
		d, err := client.ParseDuration(text)
		if err != nil {
			return errs.Invalid("%s: %v", field, err)
		}
		*into = time.Duration(d)
	}
	return nil
}
