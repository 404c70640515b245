package httpapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// maxTransactEntries bounds each of a transaction's two lists, and all its receipts together.
const maxTransactEntries = delivery.MaxReceive

type (
	// transaction is client.Transaction with its events still to be counted and read.
	transaction struct {
		Acks      []client.Acks          `json:"acks"`
		Publishes []transactionPublishes `json:"publishes"`
	}
	transactionPublishes struct {
		Topic        string            `json:"topic"`
		Subscription string            `json:"subscription"`
		Events       []json.RawMessage `json:"events"`
	}
)

func transactRoute(s *Server) {
	op := handleRaw(s, Route{Method: http.MethodPost, Path: "/v1/transact", ID: "transact",
		Summary: "Ack deliveries and publish events, all or none", Role: auth.Publish | auth.Consume}, s.transact)
	op.Description = "Needs the role consume for acks, and publish for publishes, or grants of those rights on each name. A repeat of a committed call does nothing, " +
		"and is answered as a duplicate. Any other stale or settled receipt gives 409."
	op.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{"application/json": {Schema: schemaOf[client.Transaction](s)}}}
	op.Responses["200"].Content = map[string]*huma.MediaType{"application/json": {Schema: schemaOf[client.Transacted](s)}}
	op.Parameters = append(op.Parameters,
		textParameter("header", wire.IdempotencyHeader, "Makes a call that has no receipts safe to repeat. One that has any needs no key."),
		textParameter("header", "traceparent", "Kept as a header of each event, as are tracestate and baggage."))
}

func (s *Server) transact(w http.ResponseWriter, r *http.Request, c *Caller) error {
	if err := checkTransactRequest(r); err != nil {
		return err
	}
	body, err := c.readBody(w, r, maxBatchBytes, c.transactCost)
	if err != nil {
		return err
	}
	step, err := readTransaction(body, c.User)
	if err != nil {
		return err
	}
	// One that only acks is a consumer's, and passes every quota.
	if slices.ContainsFunc(step.Publications, func(p broker.Publication) bool { return len(p.Events) > 0 }) {
		if err := c.Namespace.whole.Quotas.Connect(c.listed); err != nil {
			return err
		}
	}
	// The digest leaves out the trace, because a retry may have one of its own.
	key := r.Header.Get(wire.IdempotencyHeader)
	if slices.ContainsFunc(step.Settlements, func(s delivery.Settlement) bool { return len(s.Receipts) > 0 }) {
		key = step.Digest()
	}
	for _, pub := range step.Publications {
		keepTrace(r.Header, pub.Events)
	}
	var placed []broker.Placement
	answer := client.Transacted{Publishes: make([]client.Published, len(step.Publications))}
	err = s.change(r.Context(), c, func() (err error) {
		placed, answer.Duplicate, err = c.Namespace.CommitOnce(r.Context(), step, key)
		return err
	})
	if err != nil {
		return err
	}
	for i, pub := range step.Publications {
		answer.Publishes[i].Events, placed = lists.Map(placed[:len(pub.Events)], placementShape), placed[len(pub.Events):]
	}
	return writeJSON(w, answer)
}

// checkTransactRequest refuses what a publish would act on, and a transaction would silently pass over.
func checkTransactRequest(r *http.Request) error {
	if r.URL.RawQuery != "" {
		return invalid("a transaction takes no query")
	}
	if size := len(r.Header.Get(wire.IdempotencyHeader)); size > event.MaxLabelBytes {
		return event.TooLarge("bytes of "+wire.IdempotencyHeader, size, event.MaxLabelBytes)
	}
	if r.Header.Get("Waybill-Partition") != "" {
		return invalid("Waybill-Partition is for one topic: in a transaction, an event's key picks its partition")
	}
	return refuseSingleEventHeaders(r.Header)
}

// topicField matches nothing inside a JSON string, where quotes are escaped.
var topicField = regexp.MustCompile(`"topic"\s*:\s*"([^"\\]{1,255})"`)

// transactCost is needed before the body is parsed, so it expects every event to reach as many
// subscriptions as any of the first topics that the text names.
func (c *Caller) transactCost(body []byte) int {
	const topicsTried = 16
	events := min(bytes.Count(body, []byte("{")), len(body)/3)
	footprint := c.Namespace.whole.PublishFootprint("", events)
	for _, match := range topicField.FindAllSubmatch(body, topicsTried) {
		footprint = max(footprint, c.Namespace.whole.PublishFootprint(string(match[1]), events))
	}
	return jsonCost(body) + footprint + events*shapeBytes
}

func readTransaction(body []byte, user *auth.User) (step broker.Step, err error) {
	var in transaction
	if body, err = cleanBatch(body); err == nil {
		err = decodeStrictly(body, &in)
	}
	if err == nil {
		err = in.checkRights(user)
	}
	if err == nil {
		err = in.checkSize()
	}
	if err == nil {
		step.Settlements, err = readAcks(in.Acks)
	}
	if err == nil {
		step.Publications, err = readPublishes(in.Publishes)
	}
	return step, err
}

func (t *transaction) checkRights(user *auth.User) (err error) {
	for i := 0; i < len(t.Acks) && err == nil; i++ {
		err = user.Check(auth.Consume, auth.Subscription, t.Acks[i].Subscription)
	}
	for i := 0; i < len(t.Publishes) && err == nil; i++ {
		if to := &t.Publishes[i]; to.Topic != "" {
			err = user.Check(auth.Publish, auth.Topic, to.Topic)
		} else {
			err = user.Check(auth.Publish, auth.Subscription, to.Subscription)
		}
	}
	return err
}

func (t *transaction) checkSize() error {
	receipts, events := 0, 0
	for _, acks := range t.Acks {
		receipts += len(acks.Receipts)
	}
	for _, publishes := range t.Publishes {
		events += len(publishes.Events)
	}
	switch entries := max(len(t.Acks), len(t.Publishes)); {
	case t.Acks == nil && t.Publishes == nil:
		return invalid(`a transaction is {"acks": [{"subscription", "receipts"}], "publishes": [{"topic", "events"}]}`)
	case entries > maxTransactEntries:
		return event.TooLarge("entries of acks or of publishes", entries, maxTransactEntries)
	case receipts > maxTransactEntries:
		return event.TooLarge("receipts", receipts, maxTransactEntries)
	case events > broker.MaxPublishEvents:
		return event.TooLarge("events", events, broker.MaxPublishEvents)
	}
	return nil
}

func readAcks(entries []client.Acks) ([]delivery.Settlement, error) {
	settlements := make([]delivery.Settlement, len(entries))
	for i, entry := range entries {
		if entry.Subscription == "" || entry.Receipts == nil {
			return nil, invalid("acks[%d] needs a subscription and receipts", i)
		}
		receipts, err := parseReceipts(entry.Receipts)
		if err != nil {
			return nil, fmt.Errorf("acks[%d]: %w", i, err)
		}
		settlements[i] = delivery.Settlement{Subscription: entry.Subscription, Outcome: ledger.Outcome{Action: ledger.Ack}, Receipts: receipts}
	}
	return settlements, nil
}

func readPublishes(entries []transactionPublishes) ([]broker.Publication, error) {
	pubs, headers := make([]broker.Publication, len(entries)), 0
	for i, entry := range entries {
		if (entry.Topic == "") == (entry.Subscription == "") || entry.Events == nil {
			return nil, invalid("publishes[%d] needs events, and either a topic or a subscription", i)
		}
		events, err := readEach(entry.Events, readJSONEvent)
		if err != nil {
			return nil, fmt.Errorf("publishes[%d]: %w", i, err)
		}
		for j := range events {
			headers += len(events[j].Headers)
		}
		if headers > wire.MaxBatchHeaders {
			return nil, event.TooLarge("headers in one transaction", headers, wire.MaxBatchHeaders)
		}
		pubs[i] = broker.Publication{Topic: entry.Topic, Subscription: entry.Subscription, Events: events}
	}
	return pubs, nil
}
