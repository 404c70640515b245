package sqs

import (
	"cmp"
	"strings"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// parseHandle passes over the time that follows a dot in the handles of some releases.
func parseHandle(text string) (delivery.Receipt, error) {
	if text == "" {
		return delivery.Receipt{}, missing("ReceiptHandle")
	}
	receiptText, _, _ := strings.Cut(text, ".")
	receipt, err := delivery.ParseReceipt(receiptText)
	if err != nil {
		err = receiptHandleIsInvalid.errorf("The input receipt handle %s is not a valid receipt handle.", quoted(text))
	}
	return receipt, err
}

// settleEntry is an entry of either kind of batch; a deletion ignores VisibilityTimeout.
type settleEntry struct {
	entryID
	ReceiptHandle     string
	VisibilityTimeout *int
}

// outcomeOf gives what an entry asks of its message, or why it is refused.
type outcomeOf func(*queue, *settleEntry) (ledger.Outcome, error)

func deletion(q *queue, _ *settleEntry) (ledger.Outcome, error) {
	return ledger.Outcome{Action: ledger.Ack, OnlyInFlight: q.fifo()}, nil
}

func visibilityChange(_ *queue, entry *settleEntry) (ledger.Outcome, error) {
	if entry.VisibilityTimeout == nil {
		return ledger.Outcome{}, missing("VisibilityTimeout")
	}
	timeout, err := intParameter("VisibilityTimeout", entry.VisibilityTimeout, 0, 0, maxVisibilitySeconds)
	outcome := extension(seconds(timeout))
	outcome.MaxHold, outcome.OrRanOut = seconds(maxVisibilitySeconds), true
	return outcome, err
}

func extension(lease time.Duration) ledger.Outcome {
	return ledger.Outcome{Action: ledger.Extend, Lease: lease, OnlyInFlight: true}
}

type settleInput struct {
	queueRef
	settleEntry
}

func (asked outcomeOf) one(c *call, in *settleInput) error {
	only, err := c.settle([]settleEntry{in.settleEntry}, asked)
	return cmp.Or(err, only[0].refusal)
}

func (asked outcomeOf) batch(c *call, in *batchInput[settleEntry]) (*batchResult[entryID], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	answers, err := c.settle(in.Entries, asked)
	return resultOf(answers), err
}

// settle gives an answer for each entry, even with an error. Neighbours with the same outcome go
// to the engine together, and all are begun before any is awaited.
func (c *call) settle(entries []settleEntry, asked outcomeOf) (answers []answer[entryID], err error) {
	q, answers := c.queue, make([]answer[entryID], len(entries))
	receipts, outcomes := make([]delivery.Receipt, len(entries)), make([]ledger.Outcome, len(entries))
	for i := range entries {
		var badHandle, badOutcome error
		receipts[i], badHandle = parseHandle(entries[i].ReceiptHandle)
		outcomes[i], badOutcome = asked(q, &entries[i])
		answers[i] = answer[entryID]{entries[i].entryID, entries[i].entryID, cmp.Or(badHandle, badOutcome)}
	}
	var commits []*commit.Commit
	for start, end := 0, 1; start < len(entries); start, end = end, end+1 {
		if answers[start].refusal != nil {
			continue
		}
		for end < len(entries) && answers[end].refusal == nil && outcomes[end] == outcomes[start] {
			end++
		}
		verdicts, commit, err := c.ns.Workers.BeginSettle(c.ctx, q.Name, outcomes[start], receipts[start:end]...)
		if err != nil {
			return answers, err
		}
		for i, verdict := range verdicts {
			answers[start+i].refusal = refusalOf(verdict, outcomes[start], entries[start+i].ReceiptHandle)
			if q.fifo() && verdict == ledger.Accepted {
				c.forgetAttempt(q, receipts[start+i])
			}
		}
		commits = append(commits, commit)
	}
	for _, commit := range commits {
		err = cmp.Or(err, commit.Wait(c.ctx))
	}
	return answers, err
}

func refusalOf(verdict ledger.Verdict, outcome ledger.Outcome, handle string) error {
	switch {
	case verdict == ledger.Accepted:
		return nil
	case verdict == ledger.Foreign:
		return receiptHandleIsInvalid.errorf("The receipt handle is not valid for this queue.")
	case verdict == ledger.TooLong:
		return invalidParameterValue.errorf(
			"Value %s for parameter VisibilityTimeout is invalid. Reason: Total VisibilityTimeout for the message is beyond the limit [%d seconds].",
			wholeSeconds(outcome.Lease), maxVisibilitySeconds)
	case outcome.Action == ledger.Ack && !outcome.OnlyInFlight:
		// A standard queue answers a stale delete with success, and keeps the message.
		return nil
	case outcome.Action == ledger.Ack:
		return invalidValue("ReceiptHandle", handle, "The receipt handle has expired.")
	case verdict == ledger.Lapsed:
		return messageNotInflight.errorf("The message referred to is not in flight.")
	}
	return invalidValue("ReceiptHandle", handle, "Message does not exist or is not available for visibility timeout change.")
}
