package dashboard

import (
	"fmt"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/text/units"
)

// deletion is the page that says what deleting a subscription, a topic or a source will take, and does it.
type deletion struct {
	noun string
	// weigh fills in the page's Count, Effects and Warnings.
	weigh func(v *Visit, page *deletePage) error
	act   func(v *Visit, name string, expect *int64) error
}

type deletePage struct {
	question
	Noun, Name, Back  string
	Effects, Warnings []string
}

func (d deletion) page(section string) Page {
	return Page{Path: "delete-" + d.noun, Template: "delete.html", Section: section, Load: d.ask, Submit: confirmed(d.delete, d.ask)}
}

func (d deletion) ask(v *Visit) (any, error) {
	page := &deletePage{question: v.question(), Noun: d.noun, Name: v.Param("name"), Back: pageOf(d.noun, v.Param("name"))}
	return page, d.weigh(v, page)
}

func (d deletion) delete(v *Visit, terms admin.Terms) (Redirect, error) {
	// The count of something busy never holds still, so the page that asks again offers this.
	if v.Param("and_later") != "" {
		terms.Expect = nil
	}
	return Redirect(link(listOf(d.noun), "done", string(audit.Delete))), d.act(v, v.Param("name"), terms.Expect)
}

var subscriptionDeletion = deletion{
	noun: "subscription",
	weigh: func(v *Visit, page *deletePage) error {
		stats, err := v.NS.Subscriptions.Stats(page.Name)
		if err != nil {
			return err
		}
		page.Count, page.Effects = stats.Pending+stats.DeadLettered, []string{
			fmt.Sprintf("%s and %s are given up.", units.Plural(stats.Pending, "pending record"), units.Plural(stats.DeadLettered, "dead letter")),
			"Its settings, its secrets and the history of its deliveries go, and so do the events that were sent straight to it.",
			"Its topics keep their events, and other subscriptions keep their records.",
		}
		page.Warnings, err = admin.SubscriptionDeletionWarnings(v.NS.whole, v.User, page.Name)
		return err
	},
	act: func(v *Visit, name string, expect *int64) error {
		_, err := v.operator().DeleteSubscription(v.Ctx, name, delivery.DeleteGuard{}, expect)
		return err
	},
}

var topicDeletion = deletion{
	noun: "topic",
	weigh: func(v *Visit, page *deletePage) error {
		topic, err := v.NS.Topics.Settings(page.Name)
		if err != nil {
			return err
		}
		row, err := v.topicRow(topic)
		if err != nil {
			return err
		}
		page.Count, page.Effects = row.Events, []string{
			fmt.Sprintf("Its log of %s (%s) can no longer be read or replayed.", units.Plural(row.Events, "event"), size(row.Bytes)),
			"Deliveries that are still pending or dead keep their events.",
		}
		page.Warnings, err = admin.TopicDeletionWarnings(v.NS.whole, v.User, page.Name)
		if err != nil || v.dashboard.config.Sources == nil {
			return err
		}
		sources, err := v.dashboard.config.Sources.List(v.Ctx, v.NS.whole)
		for _, s := range sources {
			if s.Topic == page.Name {
				source := "a source"
				if v.User.Can(auth.View) {
					source = fmt.Sprintf("source %q", s.Name)
				}
				page.Warnings = append(page.Warnings, source+" publishes here, and no longer can")
			}
		}
		return err
	},
	act: func(v *Visit, name string, expect *int64) error {
		return v.operator().DeleteTopic(v.Ctx, name, false, expect)
	},
}

var sourceDeletion = deletion{
	noun: "source",
	weigh: func(v *Visit, page *deletePage) error {
		source, err := v.dashboard.config.Sources.Get(v.Ctx, v.NS.whole, page.Name)
		if err != nil {
			return err
		}
		page.Effects = []string{
			fmt.Sprintf("It stops reading %s, where new messages then wait.", source.Upstream()),
			fmt.Sprintf("Its settings and secrets go. The events that it has published stay in %q.", source.Topic),
		}
		return nil
	},
	act: func(v *Visit, name string, _ *int64) error {
		return v.dashboard.config.Sources.DeleteAs(v.Ctx, v.operator(), name)
	},
}
