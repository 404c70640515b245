package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"waybill/client"
)

// A batch closes at either bound. As much again may be read ahead while it is sent.
const (
	uploadBatchEvents = 2000
	uploadBatchBytes  = 4 << 20
)

// upload publishes lines one atomic batch at a time, so that whatever stops it, what was
// published is the input up to one line.
type upload struct {
	Published  int `json:"published"`
	Duplicates int `json:"duplicates"`
	Overflowed int `json:"overflowed"`
	// lastLine is the last that is confirmed.
	lastLine int
}

func publishFile(ctx context.Context, cmd *cobra.Command, s *session, topic, path string, format *lineFormat) error {
	input, name, err := openInput(cmd, path)
	if err != nil {
		return err
	}
	defer input.Close()
	total, err := checkWholeFile(ctx, name, input, format)
	if err != nil {
		return fmt.Errorf("%w; nothing was published", err)
	}

	bar := newProgressBar(cmd.ErrOrStderr(), "Publishing", int64(total), progressbar.OptionSetItsString("events"), progressbar.OptionShowIts())
	var u upload
	err = u.send(ctx, s.client, topic, format.events(name, input), func(n int) { _ = bar.Add(n) })
	_ = bar.Clear() // The bar is only a display.
	if err != nil && u.lastLine > 0 {
		return fmt.Errorf("%w\nEverything up to line %d was published", err, u.lastLine)
	} else if err != nil {
		return err
	}
	return s.show(u, func() {
		s.linef("Published %s to %s.", counted(u.Published, "event"), topic)
		if u.Duplicates > 0 {
			s.linef("Skipped %s.", counted(u.Duplicates, "duplicate"))
		}
		if u.Overflowed > 0 {
			s.linef("A subscription at its length limit rejected %s.", counted(u.Overflowed, "event"))
		}
	})
}

// checkWholeFile reads a regular file through, counts its events and rewinds it, so that a bad line
// leaves nothing half done. A stream can be read only once, and counts as -1.
func checkWholeFile(ctx context.Context, name string, input io.Reader, format *lineFormat) (count int, _ error) {
	file, ok := input.(*os.File)
	if !ok {
		return -1, nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return -1, err
	}
	for _, err := range format.events(name, file) {
		if err != nil {
			return 0, err
		}
		if count++; ctx.Err() != nil {
			return 0, errInterrupted
		}
	}
	_, err := file.Seek(0, io.SeekStart)
	return count, err
}

// send returns at a signal only between batches, so it always knows how far it got.
func (u *upload) send(ctx context.Context, c *client.Client, topic string, lines iter.Seq2[lineEvent, error], advance func(int)) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	batches := make(chan lineBatch, 1)
	go gather(reading, lines, batches)
	for {
		var batch lineBatch
		select {
		case batch = <-batches:
		case <-ctx.Done():
			return errInterrupted
		}
		placements, err := c.PublishBatch(context.WithoutCancel(ctx), topic, batch.events)
		if client.IsRetryable(err) {
			return fmt.Errorf("%w\nThe batch that ends at line %d may or may not have been stored", err, batch.lastLine)
		} else if err != nil {
			return err
		}
		u.count(placements)
		u.lastLine = max(u.lastLine, batch.lastLine)
		advance(len(placements))
		if batch.last {
			return batch.err
		}
	}
}

func (u *upload) count(placements []client.Placement) {
	for _, p := range placements {
		if p.Duplicate {
			u.Duplicates++
		} else {
			u.Published++
		}
		if p.Overflowed {
			u.Overflowed++
		}
	}
}

// lineBatch is consecutive lines. The last batch also says why reading ended, if not at the end.
type lineBatch struct {
	events   []client.Event
	bytes    int
	lastLine int
	last     bool
	err      error
}

// gather keeps one batch on offer in batches, which has room for one, and takes it back to add each
// new line until it is full. So a slow stream is sent line by line, and a fast one in full batches.
func gather(ctx context.Context, lines iter.Seq2[lineEvent, error], batches chan lineBatch) {
	full := false
	amend := func(change func(*lineBatch)) bool {
		var batch lineBatch
		if !full {
			select {
			case batch = <-batches:
			default:
			}
		}
		change(&batch)
		full = len(batch.events) >= uploadBatchEvents || batch.bytes >= uploadBatchBytes
		select {
		case batches <- batch:
			return true
		case <-ctx.Done():
			return false
		}
	}
	var failure error
	for line, err := range lines {
		if failure = err; err != nil || !amend(func(b *lineBatch) {
			b.events, b.bytes, b.lastLine = append(b.events, line.Event), b.bytes+line.bytes, line.number
		}) {
			break
		}
	}
	amend(func(b *lineBatch) { b.last, b.err = true, failure })
}
