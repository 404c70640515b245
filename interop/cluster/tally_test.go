package cluster_test

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// bodyPrefix begins every body of the load, so that a link can tell which request is a commit.
const bodyPrefix = "parcel:"

// A lane is one key, whose events are numbered from 1. Each is sent until it is confirmed, and only then the next.
func bodyOf(lane string, n int) string { return fmt.Sprintf("%s%s/%d", bodyPrefix, lane, n) }

func parseBody(body string) (lane string, n int) {
	lane, number, _ := strings.Cut(strings.TrimPrefix(body, bodyPrefix), "/")
	n, _ = strconv.Atoi(number)
	return lane, n
}

type position struct {
	partition int32
	offset    int64
}

type reading struct{ reader, lane string }

// tally is what the clients were told, checked against the promises as they hear it.
type tally struct {
	t  *testing.T
	mu sync.Mutex
	// confirmed and read hold the highest number of each lane; read has no gaps below it.
	confirmed map[string]int
	read      map[reading]int
	log       map[position]string
	ackedAt   map[string]time.Time // by event id
}

func newTally(t *testing.T) *tally {
	return &tally{t: t, confirmed: map[string]int{}, read: map[reading]int{}, log: map[position]string{}, ackedAt: map[string]time.Time{}}
}

func (y *tally) confirm(lane string, n int) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.confirmed[lane] = n
}

func (y *tally) sawAt(at position, body string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if earlier, seen := y.log[at]; seen && earlier != body {
		y.t.Errorf("%+v has held both %q and %q", at, earlier, body)
	}
	y.log[at] = body
}

// received allows repeats, but no event before the first sight of the one ahead of it.
func (y *tally) received(reader, body string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	lane, n := parseBody(body)
	r := reading{reader, lane}
	if n > y.read[r]+1 {
		y.t.Errorf("%s got %q after number %d: one was lost or overtaken", reader, body, y.read[r])
	}
	y.read[r] = max(y.read[r], n)
}

func (y *tally) acked(eventID string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.ackedAt[eventID] = time.Now()
}

// leased goes by when the receive was sent, as an older one may have sat in a frozen node.
func (y *tally) leased(eventID string, askedAt time.Time) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if at, acked := y.ackedAt[eventID]; acked && at.Before(askedAt) {
		y.t.Errorf("event %s came back after its ack was answered", eventID)
	}
}

func (y *tally) confirmedNow() map[string]int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return maps.Clone(y.confirmed)
}

// hasRead reports whether each reader has everything of its lanes up to the marks.
func (y *tally) hasRead(marks map[string]int) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	for lane, n := range marks {
		readers := []string{"http", "amqp", "kafka"}
		if strings.HasPrefix(lane, "sqs") {
			readers = []string{"sqs"}
		}
		for _, reader := range readers {
			if y.read[reading{reader, lane}] < n {
				return false
			}
		}
	}
	return true
}
