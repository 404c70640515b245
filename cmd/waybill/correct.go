package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/text/units"
)

// correction is the flags by which a redrive replaces one dead letter's body.
type correction struct {
	cmd        *cobra.Command
	text, file string
}

func addCorrectionFlags(cmd *cobra.Command) *correction {
	c := &correction{cmd: cmd}
	cmd.Flags().StringVar(&c.text, "body", "", "redrive one dead letter with this `text` as its body, for this subscription alone")
	cmd.Flags().StringVar(&c.file, "body-file", "", "the same with the exact bytes of a `file`, or - for standard input")
	cmd.MarkFlagsMutuallyExclusive("body", "body-file")
	return c
}

func (c *correction) given() bool {
	return c != nil && (c.cmd.Flags().Changed("body") || c.cmd.Flags().Changed("body-file"))
}

func (c *correction) body() ([]byte, error) {
	if c.cmd.Flags().Changed("body") {
		return []byte(c.text), nil
	}
	body, name, err := readInput(c.cmd, c.file, "the body", event.MaxBodyBytes)
	switch {
	case err != nil:
		return nil, err
	case len(body) > event.MaxBodyBytes:
		return nil, fmt.Errorf("%s is larger than the limit of %s for a body", name, units.Size(event.MaxBodyBytes))
	case len(body) == 0:
		// It is what a failed step of a pipeline leaves.
		return nil, fmt.Errorf("%s is empty: if the body should be, use --body ''", name)
	}
	for _, mark := range []string{"\uFEFF", "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(body, []byte(mark)) {
			c.cmd.PrintErrln("Warning: the file starts with a byte order mark, which is sent as part of the body. Many JSON parsers refuse one.")
		}
	}
	return body, nil
}

func (c *correction) redrive(ctx context.Context, s *session, subscription string, selection client.Selection) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	done, err := s.client.RedriveWithBody(ctx, subscription, selection, body)
	if err != nil {
		return err
	}
	return s.show(client.Affected{Count: done.Count, DryRun: done.DryRun}, func() {
		verb := "Redrove"
		if done.DryRun {
			verb = "Would redrive"
		}
		s.linef("%s %s with a corrected body of %s.", verb, counted(done.Count, "dead letter"), counted(len(body), "byte"))
	})
}

// correctedBodyOf is nil for a record that has none.
func correctedBodyOf(ctx context.Context, c *client.Client, r *client.Record) ([]byte, error) {
	if len(r.Corrections) == 0 {
		return nil, nil
	}
	return c.CorrectedBody(ctx, r.Subscription, r.EventID)
}

func printCorrections(out *output, r *client.Record) {
	for _, c := range r.Corrections {
		out.linef("  body corrected after attempt %d, at %s, by %s via %s: %s in place of %d, SHA-256 %.12s",
			c.AfterAttempt, timestamp(c.At), cmp.Or(c.User, "an operator"), c.Via, counted(c.Bytes, "byte"), c.ReplacedBytes, c.SHA256)
	}
}
