package workload

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

// The backlog is far deeper than the window that the server should be given, and its worker is slow until the load heals.
// Neither its topic nor its subscription keeps what is settled, so retention and clean-up follow the worker.
const (
	freightTopic = "freight"
	// BacklogQueue is the subscription that has the backlog.
	BacklogQueue = "deep"
	// BacklogEvents is how deep it is at the start.
	BacklogEvents = 4000

	backlogBatch = 500
	// Each batch has an event for each of these keys, which must wait for the one before. The others' keys are free.
	recurringKeys = 200
	slowReceive   = 6
)

func (l *Load) startBacklog() {
	l.declareTopic(freightTopic, object{"retention": "1ms"})
	l.declareQueue(BacklogQueue, freightTopic, object{"record_retention": "0s"})
	random := rand.New(rand.NewPCG(l.Seed, 1<<34))
	freight := func(key, n int) parcel {
		p := parcel{topic: freightTopic, key: fmt.Sprint("freight", key), readers: []string{BacklogQueue}}
		if l.Seed%2 == 1 {
			p.priority = uint8(random.IntN(3))
		}
		if random.IntN(20) == 0 {
			p.delay = time.Duration(random.IntN(2000)) * time.Millisecond
		}
		return p.numbered(10 * n) // which has the shortest body
	}
	for first := 0; first < BacklogEvents; first += backlogBatch {
		var batch []parcel
		for i, key := range random.Perm(backlogBatch) {
			if key >= recurringKeys {
				key += first
			}
			batch = append(batch, freight(key, first+i))
		}
		l.sendBatch("freight", batch)
	}
	l.produce("freight", l.sendHTTP, func(n int) parcel { return freight(random.IntN(2*recurringKeys), BacklogEvents+n) })
	l.consumers.Go(func() { l.workHTTP(BacklogQueue) })
	l.Counts.Reached(0, parkedText)
	l.closings = append(l.closings, func(ctx context.Context) { l.countRemovals(ctx, freightTopic, BacklogQueue) })
}

// sendBatch repeats a batch until it is stored or the load stops. No two of the parcels may have one key.
func (l *Load) sendBatch(door string, parcels []parcel) (outcome history.Outcome) {
	var events []client.Event
	for _, p := range parcels {
		events = append(events, p.event())
		publish := l.BeginPublish(p.publish(door))
		defer func() { l.End(&publish.Span, outcome) }()
	}
	for {
		if placed, err := l.http.PublishBatch(l.producing, parcels[0].topic, events); err == nil {
			for i, p := range parcels {
				l.seePlaced(p, placed[i])
			}
			return history.Done
		} else if !l.rest(l.producing) {
			return history.Unknown
		}
	}
}

const parkedText = "looks that found pending records parked"

var backlogGauge = regexp.MustCompile(`(?m)^waybill_(pending|records_in_memory)\{.*subscription="` + BacklogQueue + `"\} (\S+)$`)

// Observe asks the server's metrics whether some of the backlog is parked. The server may be down.
func (l *Load) Observe() {
	if !l.Has(Backlog) {
		return
	}
	response, err := l.Admin.Open(l.consuming, http.MethodGet, "/metrics", nil, nil)
	if err != nil {
		return
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // A part of it lacks a gauge, or has both.
	gauges := map[string]float64{}
	for _, match := range backlogGauge.FindAllStringSubmatch(string(text), -1) {
		gauges[match[1]], _ = strconv.ParseFloat(match[2], 64)
	}
	if len(gauges) == 2 && gauges["pending"] > gauges["records_in_memory"] {
		l.Counts.Reached(1, parkedText)
	}
}
