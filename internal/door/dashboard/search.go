package dashboard

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

const maxMatches = 20

type searchPage struct {
	Query string
	// KeyLink leads to the events that have the query as their key, or else as their dedup key.
	KeyLink string
	// Names are the topics and subscriptions whose name holds the query.
	Names []navEntry
	// Records are those of subscriptions that order by a header or the type, and so have keys of their own.
	Records []recordMatches
	// Unfinished leads to those of them that were not searched to the end.
	Unfinished []navEntry
}

type recordMatches struct {
	Subscription string
	List         recordList
}

// search takes an event id, an idempotency key, a key, a dedup key or part of a name. It has a page
// of its own only where the query could mean more than a key.
func search(v *Visit) (_ any, err error) {
	page := &searchPage{Query: v.field("q")}
	if page.Query == "" {
		return page, nil
	}
	leading, _, _ := strings.Cut(page.Query, ":")
	if id, err := event.ParseID(leading); err == nil {
		// A key can look like an id, so one that leads nowhere is searched for like any other text.
		if _, err := v.NS.Records.Trace(v.Ctx, id); !errors.Is(err, errs.ErrNotFound) {
			return Redirect(link("event", "id", id.String())), err
		}
	}
	if err := cmp.Or(page.searchSubscriptions(v), page.searchTopics(v)); err != nil {
		return nil, err
	}
	if page.KeyLink = v.keyOrDedupLink(page.Query); len(page.Names)+len(page.Records)+len(page.Unfinished) == 0 {
		return Redirect(page.KeyLink), nil
	}
	return page, nil
}

func (v *Visit) keyOrDedupLink(query string) string {
	finds := func(s admin.Search) bool {
		s.Limit, s.Patience = 1, searchBudget
		found, _, _ := admin.FindEventsFor(v.Ctx, v.NS.whole, v.User, s) // The page that it leads to reports any error.
		return len(found) > 0
	}
	if !finds(admin.Search{Key: parseKey(query)}) && finds(admin.Search{DedupKey: query}) {
		return link("events", "dedup_key", query)
	}
	return keyLink(parseKey(query))
}

func (p *searchPage) searchTopics(v *Visit) error {
	topics, err := v.NS.Topics.List()
	for _, t := range topics {
		p.matchName("topic", t.Name)
	}
	return err
}

func (p *searchPage) searchSubscriptions(v *Visit) error {
	subscriptions, err := v.NS.Subscriptions.List()
	filter := delivery.Filter{States: []ledger.State{ledger.Pending, ledger.DeadLettered}, Key: parseKey(p.Query)}
	deadline := searchDeadline()
	for _, s := range subscriptions {
		if p.matchName("subscription", s.Name); cmp.Or(s.OrderBy, event.FieldKey) == event.FieldKey {
			continue
		}
		finished := false
		if time.Now().Before(deadline) && len(p.Records) < maxMatches {
			list, cursor, err := v.records(s.Name, filter, 0, maxMatches, deadline)
			if unlessGone(err) != nil {
				return err
			}
			if finished = cursor == 0; len(list.Rows) > 0 {
				p.Records = append(p.Records, recordMatches{s.Name, list})
			}
		}
		if !finished && len(p.Unfinished) < maxListed {
			p.Unfinished = append(p.Unfinished, navEntry{Label: s.Name, Href: selection{Subscription: s.Name, Key: p.Query}.Link("records")})
		}
	}
	return err
}

func (p *searchPage) matchName(kind, name string) {
	if containsFold(name, p.Query) && len(p.Names) < maxListed {
		p.Names = append(p.Names, navEntry{Label: kind + " " + name, Href: link(kind, "name", name)})
	}
}

// unlessGone forgives the error of something that was deleted while a page listed it.
func unlessGone(err error) error {
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	}
	return err
}
