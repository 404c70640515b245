package sqs

import (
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

// settlement is what one entry asks of one message, or why it is refused.
type settlement struct {
	receipt delivery.Receipt
	outcome ledger.Outcome
	refusal error
}

// settleEntry is an entry of either kind of batch; a deletion ignores VisibilityTimeout.
type settleEntry struct {
	entryID
	ReceiptHandle     string
	VisibilityTimeout *int
}

func (c *call) deletion(q *queue, entry *settleEntry) settlement {
	receipt, err := parseHandle(entry.ReceiptHandle)
	return settlement{receipt, ledger.Outcome{Action: ledger.Ack, OnlyInFlight: q.fifo()}, err}
}

func (c *call) visibilityChange(_ *queue, entry *settleEntry) settlement {
	receipt, err := parseHandle(entry.ReceiptHandle)
	if err != nil {
		return settlement{refusal: err}
	}
	if entry.VisibilityTimeout == nil {
		return settlement{refusal: missing("VisibilityTimeout")}
	}
	timeout, err := intParameter("VisibilityTimeout", entry.VisibilityTimeout, 0, 0, maxVisibilitySeconds)
	outcome := extension(seconds(timeout))
	outcome.MaxHold = seconds(maxVisibilitySeconds)
	return settlement{receipt, outcome, err}
}

func extension(lease time.Duration) ledger.Outcome {
	return ledger.Outcome{Action: ledger.Extend, Lease: lease, OnlyInFlight: true}
}

type settleInput struct {
	queueRef
	settleEntry
}

type deleteBatchInput struct {
	queueRef
	Entries []settleEntry `query:"DeleteMessageBatchRequestEntry"`
}

type visibilityBatchInput struct {
	queueRef
	Entries []settleEntry `query:"ChangeMessageVisibilityBatchRequestEntry"`
}

func (c *call) deleteMessage(in *settleInput) error    { return c.settleOne(in, c.deletion) }
func (c *call) changeVisibility(in *settleInput) error { return c.settleOne(in, c.visibilityChange) }

func (c *call) deleteMessageBatch(in *deleteBatchInput) (*batchResult[entryID], error) {
	return c.settleBatch(in.queueRef, in.Entries, c.deletion)
}

func (c *call) changeVisibilityBatch(in *visibilityBatchInput) (*batchResult[entryID], error) {
	return c.settleBatch(in.queueRef, in.Entries, c.visibilityChange)
}

func (c *call) settleOne(in *settleInput, plan func(*queue, *settleEntry) settlement) error {
	q, err := c.queue(in.queueRef)
	if err != nil {
		return err
	}
	only := []settlement{plan(q, &in.settleEntry)}
	if err := c.settle(q, only); err != nil {
		return err
	}
	return only[0].refusal
}

func (c *call) settleBatch(ref queueRef, entries []settleEntry, plan func(*queue, *settleEntry) settlement) (*batchResult[entryID], error) {
	q, err := c.queue(ref)
	if err != nil {
		return nil, err
	}
	if err := checkBatch(entries); err != nil {
		return nil, err
	}
	settlements := make([]settlement, len(entries))
	for i := range entries {
		settlements[i] = plan(q, &entries[i])
	}
	if err := c.settle(q, settlements); err != nil {
		return nil, err
	}
	batch := newBatchResult[entryID]()
	for i, entry := range entries {
		batch.add(entry.entryID, entry.entryID, settlements[i].refusal)
	}
	return batch, nil
}

// settle carries out the settlements that have no refusal, and gives one to those that the engine
// turns down. Neighbours with the same outcome go together, and all are begun before any is awaited.
func (c *call) settle(q *queue, settlements []settlement) error {
	var commits []*commit.Commit
	for rest := settlements; len(rest) > 0; {
		if rest[0].refusal != nil {
			rest = rest[1:]
			continue
		}
		outcome := rest[0].outcome
		receipts := make([]delivery.Receipt, 0, len(rest))
		for _, s := range rest {
			if s.refusal != nil || s.outcome != outcome {
				break
			}
			receipts = append(receipts, s.receipt)
		}
		verdicts, commit, err := c.ns.Workers.BeginSettle(c.ctx, q.Name, outcome, receipts...)
		if err != nil {
			return err
		}
		for i, verdict := range verdicts {
			rest[i].refusal = refusalOf(verdict, outcome)
			if q.fifo() && verdict == ledger.Accepted {
				c.forgetAttempt(q, receipts[i])
			}
		}
		commits, rest = append(commits, commit), rest[len(receipts):]
	}
	for _, commit := range commits {
		if err := commit.Wait(c.ctx); err != nil {
			return err
		}
	}
	return nil
}

func refusalOf(verdict ledger.Verdict, outcome ledger.Outcome) error {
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
		return invalidParameterValue.errorf("The value for parameter ReceiptHandle is invalid. Reason: The receipt handle has expired.")
	case verdict == ledger.Lapsed:
		return messageNotInflight.errorf("The message referred to is not in flight.")
	}
	return invalidParameterValue.errorf("The value for parameter ReceiptHandle is invalid. Reason: Message does not exist or is not available for visibility timeout change.")
}
