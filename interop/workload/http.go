package workload

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"waybill/client"
	"waybill/interop/history"
)

// DiskShortText is in the one 503 that is sure to have stored nothing.
const DiskShortText = "the disk is nearly full"

func (l *Load) sendHTTP(p parcel) history.Outcome {
	if p.spoiled {
		// A batch is all or none, and its second event is over a limit.
		events := []client.Event{{Key: p.key, Type: p.kind, Body: p.body}, {Type: strings.Repeat("x", 2000)}}
		return OutcomeOf(l.http.Do(l.producing, http.MethodPost, "/v1/topics/"+p.topic+"/batch", object{"events": events}, nil))
	}
	for try := 1; ; try++ {
		placed, err := l.http.Publish(l.producing, p.topic, p.event())
		switch outcome := OutcomeOf(err); {
		case outcome == history.Done:
			l.seePlaced(p, placed)
			return outcome
		case outcome == history.Failed && try == 1:
			return outcome
		case !l.rest(l.producing):
			return history.Unknown
		}
	}
}

func (l *Load) seePlaced(p parcel, placed client.Placement) {
	l.See(history.Sighting{Position: history.Position{Topic: p.topic, Partition: placed.Partition, Offset: placed.Offset}, Body: p.name})
}

// OutcomeOf is what the error of an HTTP call says of its effect.
func OutcomeOf(err error) history.Outcome {
	switch status := client.StatusOf(err); {
	case err == nil:
		return history.Done
	case status/100 == 4, status != 0 && strings.Contains(err.Error(), DiskShortText):
		return history.Failed
	}
	return history.Unknown
}

// receiveHTTP returns deliveries and their places in the history, or none after an error.
func (l *Load) receiveHTTP(queue string) (deliveries []client.Delivery, got []history.Delivery) {
	asked, most := l.Now(), 50
	if queue == BacklogQueue {
		most = map[bool]int{false: slowReceive, true: backlogBatch}[l.healed.Load()]
	}
	deliveries, err := l.http.Receive(l.consuming, queue, client.ReceiveOptions{Max: most, Wait: client.Duration(l.CallTimeout / 2)})
	if err != nil {
		return nil, nil
	}
	for _, d := range deliveries {
		got = append(got, l.Receive(history.Delivery{
			Subscription: queue, Body: nameOfEvent(d.Body, d.Type, d.Tombstone), IdempotencyKey: d.IdempotencyKey,
			Attempt: d.Attempt, Generation: d.Generation, Asked: asked,
		}))
	}
	return deliveries, got
}

func (l *Load) workHTTP(queue string) {
	for l.rest(l.consuming) {
		deliveries, got := l.receiveHTTP(queue)
		var acks []*history.Ack
		var done, failed []string
		for i, d := range deliveries {
			if l.fumbles() {
				failed = append(failed, d.Receipt)
			} else {
				acks, done = append(acks, l.ack(got[i])), append(done, d.Receipt)
			}
		}
		// After an error there are no results, and the outcomes stay unknown.
		results, _ := l.http.Ack(l.consuming, queue, done...)
		for i, result := range results {
			l.End(&acks[i].Span, map[client.Result]history.Outcome{client.OK: history.Done, client.Stale: history.Failed}[result])
		}
		failure := client.Failure{Class: client.Rejected}
		if queue == pickyQueue || queue == peopleQueue {
			failure.Class = client.InvalidPayload
		}
		_, _ = l.http.Nack(l.consuming, queue, failure, failed...) // If it is lost, the lease runs out.
	}
}

// startReceiver returns the URL to push to. The server never answers a 2xx, so each is an ack of unknown outcome.
func (l *Load) startReceiver() string {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		attempt, _ := strconv.Atoi(r.Header.Get("Waybill-Attempt"))
		d := l.Receive(history.Delivery{
			Subscription: PushQueue, Body: nameOf(body), IdempotencyKey: l.Tamper.pushedKey(r.Header), Attempt: uint32(attempt),
		})
		if l.fumbles() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			l.ack(d)
		}
	}))
	l.t.Cleanup(func() { receiver.CloseClientConnections(); receiver.Close() })
	return "http://" + l.Network.route(receiver.Listener.Addr().String, false)
}

// Replay asks for all the events of ReplayedQueue again.
func (l *Load) Replay(ctx context.Context) {
	replay := l.BeginReplay(ReplayedQueue)
	_, err := l.Admin.Replay(ctx, ReplayedQueue, client.Earliest, false)
	l.End(&replay.Span, OutcomeOf(err))
}

// Redrive has no history: one that is lost leaves dead letters, which the next takes.
func (l *Load) Redrive(ctx context.Context) {
	_, _ = l.Admin.Redrive(ctx, pickyQueue, client.Selection{All: true})
}
