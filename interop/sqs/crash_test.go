package sqs_test

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
)

func TestWorkerKilledMidMessage(t *testing.T) {
	s := start(t)
	q := session(t, s.endpoint).FIFO()
	q.Send("a1", "a2", "a3")
	worker, err := harness.StartProcess(node(t, s.endpoint, *q.URL), filepath.Join(t.TempDir(), "worker.log"))
	q.OK(err)
	defer worker.Kill()
	q.OK(worker.AwaitLog(t.Context(), "holding a1 a2"))
	worker.Kill()

	var counts []string
	for _, m := range q.Take("a1", "a2", "a3") {
		counts = append(counts, m.Attributes["ApproximateReceiveCount"])
	}
	q.Equal("receive counts", counts, []string{"2", "2", "1"})
}

// crash is kill -9 and a new start. The session gets a client with no connections to the old process.
func (s server) crash(check *sqstest.Session) {
	check.OK(s.Restart(check.Context()))
	check.Client = sqstest.NewClient(s.endpoint, accessKey, secret)
}

func TestHandlesVisibilityAndDeduplicationSurviveKill(t *testing.T) {
	s := start(t)
	q := session(t, s.endpoint).FIFO()
	first := q.Send("a1")
	q.Send("a2", "a3")
	held := q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2}, "a1", "a2")
	s.crash(q.Session)

	q.TakeNone()
	q.Equal("id of a duplicate", q.Send("a1").MessageId, first.MessageId)
	q.OK(q.Delete(held[0]))
	q.OK(q.Hide(held[1], 0))
	s.crash(q.Session)

	q.Equal("receive count", q.Take("a2", "a3")[0].Attributes["ApproximateReceiveCount"], "2")
}

func TestMoveTaskSurvivesKill(t *testing.T) {
	s := start(t)
	check := session(t, s.endpoint)
	q, dead, bodies := check.FIFO(), check.FIFO(), sqstest.Numbered("a", 10)
	q.DeadLetter(dead, bodies...)
	dead.AwaitVisible(len(bodies))
	check.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{MaxNumberOfMessagesPerSecond: new(int32(4))}))
	check.Eventually("a first move", func() bool { return q.Attributes()["ApproximateNumberOfMessages"] != "0" })
	s.crash(check)

	dead.AwaitMove("COMPLETED")
	q.Take(bodies...)
	dead.WantCounts(0, 0, 0)
}

// TestKillsUnderLoadKeepFIFOOrder has senders retry under the same deduplication id, and workers
// compete, while the broker is killed three times.
func TestKillsUnderLoadKeepFIFOOrder(t *testing.T) {
	const groups, perGroup, workers, kills = 6, 100, 4, 3
	s := start(t)
	check := session(t, s.endpoint)
	q := check.FIFO()
	check.OK(q.Set("VisibilityTimeout", "1"))
	q.Session = session(t, s.endpoint)

	ctx, stop := context.WithTimeout(t.Context(), 3*time.Minute)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	const pause = 20 * time.Millisecond

	var sent atomic.Int64
	for _, group := range sqstest.Numbered("g", groups) {
		clients.Go(func() {
			for _, body := range sqstest.Numbered(group+"-", perGroup) {
				for ctx.Err() == nil && sqstest.Err(q.TrySend(sqs.SendMessageInput{MessageBody: &body, MessageGroupId: &group})) != nil {
					time.Sleep(pause)
				}
				sent.Add(1)
			}
		})
	}

	var mu sync.Mutex
	// firstSeen has each group's messages in the order in which they were first handled. A message
	// sent twice would be there twice, under two ids.
	firstSeen, seenIDs := map[string][]string{}, map[string]bool{}
	for range workers {
		clients.Go(func() {
			for ctx.Err() == nil {
				messages, err := q.TryReceive(sqs.ReceiveMessageInput{MaxNumberOfMessages: 5, WaitTimeSeconds: 1})
				if err != nil {
					time.Sleep(pause)
				}
				for _, m := range messages {
					mu.Lock()
					if group := (*m.Body)[:2]; !seenIDs[*m.MessageId] {
						seenIDs[*m.MessageId], firstSeen[group] = true, append(firstSeen[group], *m.Body)
					}
					mu.Unlock()
					if q.Delete(m) != nil {
						break
					}
				}
			}
		})
	}

	await := func(what string, holds func() bool) {
		for !holds() {
			if ctx.Err() != nil {
				t.Fatalf("never happened: %s", what)
			}
			time.Sleep(time.Millisecond)
		}
	}
	for kill := range int64(kills) {
		await("more sends", func() bool { return sent.Load() >= (kill+1)*groups*perGroup/(kills+1) })
		s.crash(check)
	}
	await("an empty queue", func() bool {
		if sent.Load() < groups*perGroup {
			return false
		}
		counts := sqstest.Queue{Session: check, URL: q.URL}.Attributes()
		return counts["ApproximateNumberOfMessages"] == "0" && counts["ApproximateNumberOfMessagesNotVisible"] == "0"
	})
	mu.Lock()
	defer mu.Unlock()
	for _, group := range sqstest.Numbered("g", groups) {
		if want := sqstest.Numbered(group+"-", perGroup); !slices.Equal(firstSeen[group], want) {
			t.Errorf("group %s was handled as %v", group, firstSeen[group])
		}
	}
}
