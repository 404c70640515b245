package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"waybill/client"
)

// compareLevelling is endurance with a dedup key on every event, and a figure for each minute.
func compareLevelling() comparison {
	const name = "Waybill"
	load := steadyLoad{
		fill: func(sent int, e *client.Event) { e.DedupKey = strconv.Itoa(sent) },
		parts: func(seconds int) (names []string) {
			// A run too short for whole minutes still shows a trend.
			parts := max(seconds/60, min(seconds, 6))
			for part := 1; part <= parts; part++ {
				names = append(names, fmt.Sprintf("up to second %4d", part*(seconds/parts)))
			}
			return names
		},
	}
	return comparison{
		name: "levelling", work: "publish with a dedup key on every event, receive and ack at full speed, with 20 s of retention; the size is in seconds",
		messages: 30 * 60, growth: true, once: true, timeout: 3 * time.Hour,
		contenders: []contender{onServer(name, "", func(ctx context.Context, s *server) (runner, error) { return s.prepareSteady(ctx, load) })},
		targets:    lockTargets(name),
	}
}
