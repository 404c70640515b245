package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"waybill/client"
)

// maxTransactionBytes is the server's limit on the request.
const maxTransactionBytes = 100 << 20

func newTransactCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "transact [FILE]",
		Short: "Ack deliveries and publish events, all or none",
		Long: `Ack deliveries and publish events, all or none. FILE, or else standard input, holds the JSON of
POST /v1/transact:

  {"acks": [{"subscription": "pricing", "receipts": ["r..."]}],
   "publishes": [{"topic": "priced", "events": [{"key": "order-7", "body": "12.50"}]}]}

If it has a receipt, running it again publishes nothing. For a worker that publishes what a command
prints, see 'waybill consume --publish-to'.`,
		Example: "  waybill transact step.json",
	}
	remote(cmd, func(ctx context.Context, s *session, args []string) error {
		body, err := readTransaction(cmd, append(args, "-")[0])
		if err != nil {
			return err
		}
		// The file goes as it is, so that the server alone says what it means.
		answer, err := s.client.Open(ctx, http.MethodPost, "/v1/transact", http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(body))
		if client.IsRetryable(err) {
			return fmt.Errorf("%w\nIt may or may not have committed. If it has a receipt, it is safe to run again", err)
		} else if err != nil {
			return err
		}
		defer answer.Body.Close()
		var done client.Transacted
		if err := json.NewDecoder(answer.Body).Decode(&done); err != nil {
			return fmt.Errorf("it committed, but its answer was cut short: %w", err)
		}
		return s.show(done, func() { describeTransacted(s, done) })
	})
	cmd.ValidArgsFunction = nil // The shell then offers files.
	return cmd
}

func readTransaction(cmd *cobra.Command, path string) ([]byte, error) {
	body, name, err := readInput(cmd, path, "the transaction", maxTransactionBytes)
	if len(body) > maxTransactionBytes {
		return nil, fmt.Errorf("%s is longer than the limit on a transaction, %d bytes", name, maxTransactionBytes)
	}
	return body, err
}

func describeTransacted(s *session, done client.Transacted) {
	if done.Duplicate {
		s.linef("It had committed before: nothing new was stored.")
	} else {
		s.linef("Committed.")
	}
	for _, published := range done.Publishes {
		for _, placed := range published.Events {
			describePlacement(s, placed)
		}
	}
}
