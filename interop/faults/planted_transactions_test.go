package faults_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"sync/atomic"

	"waybill/client"
	"waybill/interop/history"
	"waybill/interop/workload"
)

var transactionPlants = []plant{
	{name: "nothing is planted in transactions", run: runTransactions},
	{name: "the reader of Kafka transactions is read_uncommitted", finds: []history.Kind{history.AbortedRead}, run: runTransactions, readsUncommitted: true},
	{
		name:  "a committed transaction is answered with a conflict",
		finds: []history.Kind{history.AbortedRead},
		run:   runTransactions,
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && r.URL.Path == transactPath && response.StatusCode == http.StatusOK && refusals.Add(1)%3 == 1 {
				response.StatusCode = http.StatusConflict
			}
			return response, err
		},
	},
	{
		name:      "a transaction loses its writes",
		finds:     []history.Kind{history.LostWrite},
		run:       runTransactions,
		intercept: tamper(func(call *client.Transaction) { call.Publishes = nil }),
	},
	{
		name:      "a transaction loses its credits",
		finds:     []history.Kind{history.TornTransaction},
		run:       runTransactions,
		intercept: tamper(func(call *client.Transaction) { call.Publishes = call.Publishes[:len(call.Publishes)/2] }),
	},
	{
		name:      "a transaction loses its acks",
		finds:     []history.Kind{history.TornTransaction},
		run:       runTransactions,
		intercept: tamper(func(call *client.Transaction) { call.Acks = nil }),
	},
}

const transactPath = "/v1/transact"

// refusals paces the one plant that turns answers round.
var refusals atomic.Int64

func runTransactions(l *workload.Load, _ *machine) {
	l.StartParts(workload.Transactions)
	l.AwaitConfirms(15)
	l.Drain()
}

// tamper changes every third transaction on its way to the server.
func tamper(change func(*client.Transaction)) func(*http.Request, http.RoundTripper) (*http.Response, error) {
	var calls atomic.Int64
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Path != transactPath || calls.Add(1)%3 != 1 {
			return next.RoundTrip(r)
		}
		var call client.Transaction
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
			return nil, err
		}
		change(&call)
		body, err := json.Marshal(call)
		if err != nil {
			return nil, err
		}
		r = r.Clone(r.Context())
		r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
		return next.RoundTrip(r)
	}
}
