package workload

import (
	"fmt"

	"waybill/interop/history"
)

// Large events come in bursts, and are kept only until they are delivered. With a small write buffer they
// fill bulk files, which the store must then sweep away.
const (
	// cratesTopic is also the start of each of its keys, by which bodyOf knows them.
	cratesTopic = "crates"
	cratesQueue = "unpacking"

	cratesPerBatch = 12
	crateRepeats   = 4000
	// Two batches follow each other, so that the second has a file to itself.
	batchesPerBurst    = 2
	restsBetweenBursts = 80
)

func (l *Load) startBulk() {
	l.declareTopic(cratesTopic, object{"retention": "1ms"})
	l.declareQueue(cratesQueue, cratesTopic, object{"record_retention": "0s"})
	l.consumers.Go(func() { l.workHTTP(cratesQueue) })
	l.producers.Go(func() {
		for n, outcome := 0, history.Done; outcome == history.Done && l.rest(l.producing); n++ {
			if n%restsBetweenBursts >= batchesPerBurst {
				continue
			}
			var batch []parcel
			for i := range cratesPerBatch {
				batch = append(batch, parcel{topic: cratesTopic, key: fmt.Sprint(cratesTopic, i), readers: []string{cratesQueue}}.numbered(n))
			}
			outcome = l.sendBatch("crates", batch)
		}
	})
}
