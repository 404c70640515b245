package sqs

import (
	"encoding/xml"
	"slices"

	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

// entryID names an entry in a batch and in its answer.
type entryID struct {
	ID string `json:"Id" query:"Id" xml:"Id"`
}

func (e entryID) id() string { return e.ID }

// batchInput is the input of the three batch actions.
type batchInput[E interface{ id() string }] struct {
	queueRef
	Entries []E
}

// check finds the faults that fail a whole batch. Any other fails only its entry.
func (in *batchInput[E]) check() error {
	entries := in.Entries
	if len(entries) == 0 {
		return emptyBatch.errorf("There should be at least one entry in the request.")
	}
	if len(entries) > sqs.MaxBatchEntries {
		return tooManyEntries.errorf("Maximum number of entries per request are %d. You have sent %d.", sqs.MaxBatchEntries, len(entries))
	}
	for i, entry := range entries {
		if !sqs.IsName(entry.id()) {
			return invalidEntryID.errorf("A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most %d letters long.", sqs.MaxNameBytes)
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

// answer is what became of one entry.
type answer[R any] struct {
	entryID
	result  R
	refusal error
}

type batchResult[R any] struct {
	Successful []R
	Failed     []failedEntry
}

// resultOf has empty lists, not nil ones: clients index both without looking.
func resultOf[R any](answers []answer[R]) *batchResult[R] {
	b := &batchResult[R]{make([]R, 0, len(answers)), []failedEntry{}}
	for _, a := range answers {
		if a.refusal == nil {
			b.Successful = append(b.Successful, a.result)
		} else {
			e := asAPIError(a.refusal)
			b.Failed = append(b.Failed, failedEntry{a.entryID, e.SenderFault(), e.Code, e.Message})
		}
	}
	return b
}

// MarshalXML names each successful entry after the action, as in SendMessageBatchResultEntry.
func (b *batchResult[R]) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return e.EncodeElement(struct {
		Successful awsapi.NamedElement
		Failed     []failedEntry `xml:"BatchResultErrorEntry"`
	}{awsapi.NamedElement{Name: start.Name.Local + "Entry", Content: b.Successful}, b.Failed}, start)
}
