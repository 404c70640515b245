package client

import (
	"context"
	"net/http"
	"time"
)

// KafkaTransaction is a transaction that a Kafka producer has open.
type KafkaTransaction struct {
	ID         string    `json:"id" doc:"The producer's transactional.id."`
	ProducerID int64     `json:"producer_id"`
	StartedAt  time.Time `json:"started_at"`
	ActiveAt   time.Time `json:"active_at" doc:"When it was last added to, or else when the server took up the namespace."`
	TimesOutAt time.Time `json:"times_out_at"`
}

// KafkaTransactionPage is one page of the list of open transactions.
type KafkaTransactionPage struct {
	Transactions []KafkaTransaction `json:"transactions"`
	Next         string             `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// KafkaAbort says which of an id's transactions to abort.
type KafkaAbort struct {
	StartedAt time.Time `json:"started_at,omitzero" doc:"Refuse unless the open transaction began then."`
}

// KafkaTransactions lists the open transactions, by id.
func (c *Client) KafkaTransactions(ctx context.Context) ([]KafkaTransaction, error) {
	return listAll(ctx, c, "/v1/transactions", func(p KafkaTransactionPage) ([]KafkaTransaction, string) { return p.Transactions, p.Next })
}

// AbortKafkaTransaction aborts the transaction that an id has open, and fences its producer.
func (c *Client) AbortKafkaTransaction(ctx context.Context, id string, which KafkaAbort) error {
	return c.Do(ctx, http.MethodPost, Path("v1", "transactions", id, "abort"), which, nil)
}
