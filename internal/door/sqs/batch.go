package sqs

import (
	"encoding/xml"
	"slices"
)

const maxBatchEntries = 10

// entryID names an entry in a batch and in its answer.
type entryID struct {
	ID string `json:"Id" query:"Id" xml:"Id"`
}

func (e entryID) id() string { return e.ID }

type batchEntry interface{ id() string }

// checkBatch finds the faults that fail a whole batch. Any other fails only its entry.
func checkBatch[E batchEntry](entries []E) error {
	if len(entries) == 0 {
		return emptyBatch.errorf("There should be at least one entry in the request.")
	}
	if len(entries) > maxBatchEntries {
		return tooManyEntries.errorf("Maximum number of entries per request are %d. You have sent %d.", maxBatchEntries, len(entries))
	}
	for i, entry := range entries {
		if !isName(entry.id()) {
			return invalidEntryID.errorf("A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most %d letters long.", maxNameBytes)
		}
		if slices.ContainsFunc(entries[:i], func(earlier E) bool { return earlier.id() == entry.id() }) {
			return entryIDsNotDistinct.errorf("Id %s repeated.", entry.id())
		}
	}
	return nil
}

type failedEntry struct {
	entryID
	SenderFault bool
	Code        string
	Message     string
}

type batchResult[R any] struct {
	Successful []R
	Failed     []failedEntry
}

// newBatchResult has empty lists, not nil ones: clients index both without looking.
func newBatchResult[R any]() *batchResult[R] {
	return &batchResult[R]{make([]R, 0, maxBatchEntries), []failedEntry{}}
}

func (b *batchResult[R]) add(entry entryID, result R, err error) {
	if err == nil {
		b.Successful = append(b.Successful, result)
		return
	}
	refusal := asAPIError(err)
	b.Failed = append(b.Failed, failedEntry{entry, refusal.senderFault(), refusal.code, refusal.message})
}

// MarshalXML names each successful entry after the action, as in SendMessageBatchResultEntry.
func (b *batchResult[R]) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return e.EncodeElement(struct {
		Successful namedElement
		Failed     []failedEntry `xml:"BatchResultErrorEntry"`
	}{namedElement{start.Name.Local + "Entry", b.Successful}, b.Failed}, start)
}
