package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"waybill/client"
	"waybill/internal/event"
)

// shellProcessor runs a script for each delivery. With a topic, what the script prints is published
// there in the commit that acks the delivery.
type shellProcessor struct {
	shellHandler
	topic, eventType string
}

func (p *shellProcessor) process(ctx context.Context, d *client.Delivery, out *client.Output) error {
	if p.topic == "" {
		return p.handle(ctx, d, os.Stdout)
	}
	var printed bodyBuffer
	if err := p.handle(ctx, d, &printed); err != nil {
		return err
	}
	if len(printed) > event.MaxBodyBytes {
		return fmt.Errorf("the command printed more than the limit on a body, %d bytes", event.MaxBodyBytes)
	}
	// A deletion that was not passed on would leave its key's last result standing.
	if len(printed) > 0 || d.Tombstone {
		out.Publish(p.topic, client.Event{Key: d.Key, Type: cmp.Or(p.eventType, d.Type), Body: printed, Tombstone: len(printed) == 0})
	}
	return nil
}

// bodyBuffer keeps what is written to it, up to one byte more than a body may have.
type bodyBuffer []byte

func (b *bodyBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), event.MaxBodyBytes+1-len(*b))]...)
	return len(p), nil
}
