package dashboard

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

const maxMatches = 20

type searchPage struct {
	Query string
	// Names are the topics and subscriptions whose name holds the query.
	Names   []navEntry
	Topics  []topicMatches
	Records []recordMatches
	// Unfinished leads to the places that were not searched to the end.
	Unfinished []navEntry
}

type topicMatches struct {
	Topic  string
	Events []eventRow
}

type recordMatches struct {
	Subscription string
	List         recordList
}

// search takes an event id, an idempotency key, a key or part of a name. Keys have no index, so it
// reads for a bounded time and then says where it stopped.
func search(v *Visit) (any, error) {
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
	if err := page.searchSubscriptions(v); err != nil {
		return nil, err
	}
	return page, page.searchTopics(v)
}

func (p *searchPage) searchTopics(v *Visit) error {
	topics, err := v.NS.Topics.List()
	if err != nil {
		return err
	}
	deadline := searchDeadline()
	for _, t := range topics {
		p.matchName("topic", t.Name)
		if time.Now().After(deadline) || len(p.Topics) == maxMatches {
			p.leaveUnfinished("topic", t.Name, link("topic", "name", t.Name, "key", p.Query))
			continue
		}
		rows, cursor, err := v.events(t.Name, log.Query{Key: []byte(p.Query), Limit: maxMatches}, deadline)
		if unlessGone(err) != nil {
			return err
		}
		if len(rows) > 0 {
			p.Topics = append(p.Topics, topicMatches{t.Name, rows})
		}
		if cursor != "" {
			p.leaveUnfinished("topic", t.Name, link("topic", "name", t.Name, "key", p.Query, "cursor", cursor))
		}
	}
	return nil
}

// searchSubscriptions looks at unsettled records, which also finds the events that no log keeps.
func (p *searchPage) searchSubscriptions(v *Visit) error {
	ranked, err := worstFirst(v.NS)
	if err != nil {
		return err
	}
	filter := delivery.Filter{States: []ledger.State{ledger.Pending, ledger.DeadLettered}, Key: []byte(p.Query)}
	deadline := searchDeadline()
	for _, s := range ranked {
		p.matchName("subscription", s.Name())
		if s.Stats.Pending+s.Stats.DeadLettered == 0 {
			continue
		}
		chosen := selection{Subscription: s.Name(), Key: p.Query}
		if time.Now().After(deadline) || len(p.Records) == maxMatches {
			p.leaveUnfinished("subscription", s.Name(), chosen.Link("records"))
			continue
		}
		list, cursor, err := v.records(s.Name(), filter, 0, maxMatches, deadline)
		if unlessGone(err) != nil {
			return err
		}
		if len(list.Rows) > 0 {
			p.Records = append(p.Records, recordMatches{s.Name(), list})
		}
		if cursor != 0 {
			p.leaveUnfinished("subscription", s.Name(), chosen.Link("records", "cursor", strconv.FormatUint(cursor, 10)))
		}
	}
	return nil
}

func (p *searchPage) matchName(kind, name string) {
	if containsFold(name, p.Query) && len(p.Names) < maxListed {
		p.Names = append(p.Names, navEntry{Label: kind + " " + name, Href: link(kind, "name", name)})
	}
}

func (p *searchPage) leaveUnfinished(kind, name, href string) {
	if len(p.Unfinished) < maxListed {
		p.Unfinished = append(p.Unfinished, navEntry{Label: kind + " " + name, Href: href})
	}
}

// unlessGone forgives the error of something that was deleted while a page listed it.
func unlessGone(err error) error {
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	}
	return err
}
