package catalog

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// SNSTerms say in what form a topic's events reach a subscriber. They are kept in the notes of the subscriber's
// subscription, and not on its binding, because a message keeps its form after the binding has changed or gone.
type SNSTerms struct {
	// From is the sequence number of the first event that they apply to.
	From            uint64 `json:"from"`
	SubscriptionARN string `json:"subscription_arn"`
	Protocol        string `json:"protocol"`
	Raw             bool   `json:"raw,omitempty"`
	BaseURL         string `json:"base_url"`
}

const (
	termsPrefix = "sns.terms."
	// maxTermsHistory bounds the terms kept for one topic, and maxPastTerms the notes that no binding needs.
	maxTermsHistory = 16
	maxPastTerms    = 256
)

// termsNote has the subscriber's name, because a dead-letter queue keeps the terms of its deleted sources.
// No name holds a line break.
func termsNote(subscriber, topic string) string { return termsPrefix + subscriber + "\n" + topic }

// SNSHistory is oldest first.
type SNSHistory []SNSTerms

// SNSHistory gives the terms that s keeps for a subscriber, which is s itself or a deleted source of its dead letters.
func (s *Subscription) SNSHistory(subscriber, topic string) (h SNSHistory) {
	if note := s.Notes[termsNote(subscriber, topic)]; note != "" {
		_ = json.Unmarshal([]byte(note), &h) // Only this file writes it.
	}
	return h
}

func (h SNSHistory) encode() string {
	encoded, _ := json.Marshal(h) // It holds only strings and numbers.
	return string(encoded)
}

// At gives nil for an event from before the subscription, or from after terms with no ARN have marked its end.
func (h SNSHistory) At(seq uint64) *SNSTerms {
	for i := len(h) - 1; i >= 0; i-- {
		switch {
		case h[i].From > seq:
		case h[i].SubscriptionARN == "":
			return nil
		default:
			return &h[i]
		}
	}
	return nil
}

// LatestSNSTerms gives the zero value if there are none.
func (s *Subscription) LatestSNSTerms(topic string) SNSTerms {
	if h := s.SNSHistory(s.Name, topic); len(h) > 0 {
		return h[len(h)-1]
	}
	return SNSTerms{}
}

// HasSNSTerms reports whether s has any of its own.
func (s *Subscription) HasSNSTerms() bool {
	own := termsNote(s.Name, "")
	for note := range s.Notes {
		if strings.HasPrefix(note, own) {
			return true
		}
	}
	return false
}

// SetSNSTerms is for the edit of a put, once that has set the bindings.
func (s *Subscription) SetSNSTerms(topic string, terms SNSTerms) {
	h, latest := s.SNSHistory(s.Name, topic), s.LatestSNSTerms(topic)
	if latest.From = terms.From; latest == terms {
		return
	}
	needed, hasOrdinaryBinding := map[string]bool{termsNote(s.Name, topic): true}, false
	for _, b := range s.Bindings {
		needed[termsNote(s.Name, b.Topic)] = true
		hasOrdinaryBinding = hasOrdinaryBinding || b.Topic == topic && b.SNS == nil
	}
	if len(h) == 0 && !hasOrdinaryBinding {
		terms.From = 0 // No earlier event of the topic is waiting here, but a replay may bring one.
	}
	if h = append(h, terms); len(h) > maxTermsHistory {
		h[1].From, h = h[0].From, h[1:]
	}
	s.Notes = withTerms(s.Notes, map[string]string{termsNote(s.Name, topic): h.encode()}, func(note string) bool { return needed[note] })
}

// withTerms returns a copy of notes with more terms. Of the earlier terms that are not needed, it keeps maxPastTerms.
func withTerms(notes, more map[string]string, needed func(note string) bool) map[string]string {
	all, past := map[string]string{}, 0
	for _, note := range slices.Sorted(maps.Keys(notes)) {
		if strings.HasPrefix(note, termsPrefix) && !needed(note) {
			if past++; past > maxPastTerms {
				continue
			}
		}
		all[note] = notes[note]
	}
	maps.Copy(all, more)
	return all
}

// BoundWithoutSNS gives the topics that s takes by ordinary bindings alone. Their terms no longer count, since an
// operator has put those in place of the SNS subscription.
func (s *Subscription) BoundWithoutSNS() map[string]bool {
	topics := map[string]bool{}
	for _, b := range s.Bindings {
		soFar, seen := topics[b.Topic]
		topics[b.Topic] = b.SNS == nil && (soFar || !seen)
	}
	return topics
}

// passOnSNSTerms gives the terms of a subscription that is being deleted to its dead-letter queue, for the letters that are there.
func (c *Catalog) passOnSNSTerms(s *SubscriptionEntry) {
	if s.Forward == nil || !s.HasSNSTerms() {
		return
	}
	heir := c.subscriptions[s.Forward.Subscription]
	if heir == nil || heir == s {
		return
	}
	leaving, passed := s.Subscription, map[string]string{}
	leaving.Bindings = c.Snapshot(Target{Subscription: s}).Bindings()
	withoutSNS := leaving.BoundWithoutSNS()
	for note := range s.Notes {
		if topic, isOwn := strings.CutPrefix(note, termsNote(s.Name, "")); isOwn && !withoutSNS[topic] && len(passed) < maxPastTerms {
			// They end here, because a later subscription of this name may have nothing to do with SNS.
			passed[note] = append(s.SNSHistory(s.Name, topic), SNSTerms{From: c.commits.NextSeq}).encode()
		}
	}
	settings := heir.storedSubscription
	settings.Notes = withTerms(heir.Notes, passed, func(note string) bool { return strings.HasPrefix(note, termsNote(heir.Name, "")) })
	row, err := encodeSettings(settings)
	if err = cmp.Or(err, checkSize(0, len(row)+heir.bindings.bytes)); err != nil {
		c.commits.Logger.Warn("dead letters lose their SNS envelopes", "source", s.Name, "subscription", heir.Name, "error", err)
		return
	}
	heir.Notes = settings.Notes
	heir.inheritances++
	c.save(Target{Subscription: heir})
}

// inheritances changes when a deletion changes the target's settings, which an edit under way must not undo.
func (t Target) inheritances() int {
	if t.Subscription == nil {
		return 0
	}
	return t.Subscription.inheritances
}
