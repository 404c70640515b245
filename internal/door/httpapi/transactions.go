package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker/transactions"
)

func kafkaTransactionRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/transactions", ID: "list-transactions", Summary: "List open Kafka transactions", Role: auth.View}, listTransactions)
	handle(s, Route{Method: http.MethodPost, Path: "/v1/transactions/{id}/abort", ID: "abort-transaction", Summary: "Abort an open Kafka transaction", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *input[client.KafkaAbort]) (noContent, error) {
			return noContent{}, s.operator(c).AbortTransactionOf(ctx, c.name, in.Body.StartedAt)
		})
}

func listTransactions(_ context.Context, c *Caller, in *PageQuery) (page client.KafkaTransactionPage, _ error) {
	open, err := c.Namespace.Transactions.Open()
	if err == nil {
		page.Transactions, page.Next, err = showPage(c, open, *in, func(t transactions.Summary) string { return t.Name }, showTransaction)
	}
	return page, err
}

func showTransaction(_ *Caller, t transactions.Summary) (client.KafkaTransaction, error) {
	return client.KafkaTransaction{
		ID: t.Name, ProducerID: t.ID, StartedAt: t.StartedAt.UTC(), ActiveAt: t.ActiveAt.UTC(), TimesOutAt: t.StartedAt.Add(t.Timeout).UTC(),
	}, nil
}
