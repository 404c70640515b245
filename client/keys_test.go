package client_test

import (
	"testing"

	"waybill/client"
)

func TestAKeyThatIsNotUTF8SelectsItsOwnEvents(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	// The second is what JSON would make of the first.
	const key, lookalike = "\xff7", "\ufffd7"
	placed := must(r.PublishBatch(ctx, "shipments", []client.Event{{Key: key}, {Key: lookalike}, {Key: lookalike}}))
	for _, d := range must(r.Receive(ctx, "warehouse", client.ReceiveOptions{Max: 3})) {
		if d.Key == key {
			must(r.Nack(ctx, "warehouse", client.Failure{Class: client.InvalidPayload}, d.Receipt))
		}
	}

	chosen := client.Selection{Filter: client.Filter{Key: key}}
	equal(t, "to erase", must(r.Erase(ctx, client.ErasureRequest{Key: key, DryRun: true})).Count, 1)
	equal(t, "to redrive", must(r.CountRedrive(ctx, "warehouse", chosen)).Count, 1)
	equal(t, "to discard", must(r.CountDiscard(ctx, "warehouse", chosen)).Count, 1)
	equal(t, "redriven", must(r.Redrive(ctx, "warehouse", chosen)), 1)
	equal(t, "discarded", must(r.Discard(ctx, "warehouse", chosen)), 1)
	equal(t, "state", must(r.Trace(ctx, placed[0].ID))[0].State, client.Discarded)
	equal(t, "to replay", must(r.ReplayPart(ctx, "warehouse", client.Replay{Key: key, DryRun: true})),
		must(r.ReplayPart(ctx, "warehouse", client.Replay{KeyBase64: []byte(key), DryRun: true})))
}
