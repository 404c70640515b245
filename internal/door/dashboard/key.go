package dashboard

import (
	"cmp"
	"encoding/base64"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
)

const (
	keyPageEvents = 25
	// maxOutcomes bounds the subscribers that are listed under one event.
	maxOutcomes = 10
	// keyPatience is how long the page searches where the key index is not built yet.
	keyPatience = time.Second
)

// keyPage is everything about one key, or one dedup key.
type keyPage struct {
	// Sought is the key, or if Dedup is set the dedup key.
	Sought []byte
	Dedup  bool
	// Typed is Sought as the form holds it.
	Typed           string
	Topic, From, To string

	// MayErase needs the role, where Admin may rest on a grant.
	MayErase bool

	Admin   bool
	Events  []keyEvent
	Problem string
	Pager   pager
}

type keyEvent struct {
	eventRow
	Topic    string
	Outcomes []recordRow
	// More counts the subscribers that are left out; they are the best off.
	More int
}

func loadKey(v *Visit) (_ any, err error) {
	page := &keyPage{Admin: v.Admin(), Topic: v.field("topic"), From: v.field("from"), To: v.field("to")}
	page.MayErase = v.User.Can(auth.Admin)
	page.Problem, err = v.formProblem(page.find(v))
	return page, err
}

// readKey takes key, key_base64 or dedup_key from a link, and key with kind from the page's own form.
func (p *keyPage) readKey(v *Visit) error {
	encoded, err := base64.StdEncoding.DecodeString(v.Param("key_base64"))
	if err != nil {
		return errs.Invalid("key_base64 is not base64")
	}
	key, dedupKey := cmp.Or(v.Param("key"), string(encoded)), v.Param("dedup_key")
	if key != "" && dedupKey != "" {
		return errs.Invalid("give either a key or a dedup key")
	}
	p.Sought, p.Dedup = []byte(key+dedupKey), dedupKey != "" || v.Param("kind") == "dedup_key"
	if v.Param("kind") != "" {
		p.Sought = parseKey(string(p.Sought))
	}
	p.Typed = typedKey(p.Sought)
	return nil
}

func (p *keyPage) find(v *Visit) (err error) {
	if err := p.readKey(v); err != nil || len(p.Sought) == 0 {
		return err
	}
	search := admin.Search{Key: p.Sought, Topic: p.Topic, Cursor: v.Param("cursor"), Limit: keyPageEvents, Patience: keyPatience}
	if p.Dedup {
		search.Key, search.DedupKey = nil, string(p.Sought)
	}
	if search.From, err = admin.ParseTypedPoint(cmp.Or(p.From, client.Earliest), v.Now); err != nil {
		return err
	}
	if search.To, err = admin.ParseTypedPoint(cmp.Or(p.To, client.Latest), v.Now); err != nil {
		return err
	}
	search.From = cmp.Or(search.From, v.Now)
	found, next, err := admin.FindEventsFor(v.Ctx, v.NS.whole, v.User, search)
	p.Events = lists.Map(found, v.keyEvent)
	p.Pager = v.pager(link("events", "key", string(search.Key), "dedup_key", search.DedupKey, "topic", p.Topic, "from", p.From, "to", p.To), next, true)
	return err
}

func (v *Visit) keyEvent(e admin.FoundEvent) keyEvent {
	outcomes := lists.Map(e.Records, v.recordRow)
	slices.SortStableFunc(outcomes, func(a, b recordRow) int { return cmp.Compare(b.Level(), a.Level()) })
	shown := min(len(outcomes), maxOutcomes)
	return keyEvent{v.eventRow(e.Event), e.Topic, outcomes[:shown], len(outcomes) - shown}
}
