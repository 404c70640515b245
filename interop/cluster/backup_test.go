package cluster_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/history"
	"waybill/interop/workload"
)

// troubled is a subscription that the load does not touch, with a record in each state.
const troubled = "troubled"

func TestBackupUnderLoadRestoresIntoTheOtherStore(t *testing.T) {
	t.Parallel()
	for name, urls := range map[string][2]string{"to PostgreSQL": {"", newStoreURL(t)}, "from PostgreSQL": {newStoreURL(t), ""}} {
		t.Run(name, func(t *testing.T) {
			source, file := startNode(t, urls[0], ""), filepath.Join(t.TempDir(), "backup")
			load := startLoad(t, source)
			makeTrouble(t, source)
			load.AwaitConfirms(3)
			began, records, offsets := load.Now(), troubledRecords(t, source), groupOffsets(t, source)
			mustRun(t, source, "backup", file)
			load.AwaitConfirms(3)
			load.StopProducing()
			original := ordersOf(t, clientOf(t, source, client.Options{}))
			wantRefusal(t, source, map[bool]string{true: "in use", false: "stop every node"}[urls[0] == ""], "restore", file)
			must(t, source.Stop())
			wantRefusal(t, source, "not empty", "restore", file)

			target := source
			target.Options.Store, target.DataDir = urls[1], filepath.Join(target.Dir, "restored")
			mustRun(t, target, "restore", file)
			mustRun(t, target, "check")
			must(t, target.Restart(t.Context()))
			if got := troubledRecords(t, target); !reflect.DeepEqual(got, records) {
				t.Errorf("records:\n%+v\nwant:\n%+v", got, records)
			}
			if got := groupOffsets(t, target); got != offsets {
				t.Errorf("the group is at %d, not %d", got, offsets)
			}
			c := clientOf(t, target, client.Options{})
			wantOrdersConfirmedBefore(t, began, load.Publishes, original, ordersOf(t, c))
			wantARecordForEveryEvent(t, c)
		})
	}
}

func makeTrouble(t *testing.T, node *harness.Waybill) {
	c, hour := clientOf(t, node, client.Options{}), new(client.Duration(time.Hour))
	_, err := c.PutSubscription(t.Context(), client.Subscription{Name: troubled, Lease: hour, Retry: client.Retry{Initial: hour}})
	must(t, err)
	for _, key := range []string{"dead", "retrying", "delivered", "leased", "dead"} {
		_, err = c.Enqueue(t.Context(), troubled, client.Event{Key: key, Body: []byte(key)})
		must(t, err)
	}
	leased, err := c.Receive(t.Context(), troubled, client.ReceiveOptions{Max: 4})
	must(t, err)
	_, err = c.Nack(t.Context(), troubled, client.Failure{Class: client.InvalidPayload, Excerpt: "no address"}, leased[0].Receipt)
	must(t, err)
	_, err = c.Nack(t.Context(), troubled, client.Failure{Class: client.Timeout}, leased[1].Receipt)
	must(t, err)
	_, err = c.Ack(t.Context(), troubled, leased[2].Receipt)
	must(t, err)

	var offsets kadm.Offsets
	offsets.AddOffset(workload.OrdersTopic, 1, 7, -1)
	must(t, kafkaAdmin(t, node).CommitAllOffsets(t.Context(), "group", offsets))
}

func troubledRecords(t *testing.T, node *harness.Waybill) []client.Record {
	page, err := clientOf(t, node, client.Options{}).Records(t.Context(), troubled, client.Filter{}, "", 0)
	must(t, err)
	var states []string
	for i, r := range page.Deliveries {
		states = append(states, fmt.Sprint(r.State, r.WaitingOn, r.Attempt))
		if r.State == client.Delivered {
			page.Deliveries[i].Key = "" // it goes with the event, soon after the ack
		}
	}
	if got := fmt.Sprint(states); got != "[dead_lettered1 pendingbackoff1 delivered1 pendingin_flight1 pendingkey0]" {
		t.Fatalf("the records are %s", got)
	}
	return page.Deliveries
}

func kafkaAdmin(t *testing.T, node *harness.Waybill) *kadm.Client {
	c, err := kgo.NewClient(kgo.SeedBrokers(node.Kafka), kgo.SASL(plain.Auth{User: appUser, Pass: appSecret}.AsMechanism()))
	must(t, err)
	t.Cleanup(c.Close)
	return kadm.NewClient(c)
}

func groupOffsets(t *testing.T, node *harness.Waybill) int64 {
	offsets, err := kafkaAdmin(t, node).FetchOffsets(t.Context(), "group")
	must(t, err)
	offset, committed := offsets.Lookup(workload.OrdersTopic, 1)
	if !committed {
		t.Fatalf("the group's offsets are %+v", offsets)
	}
	return offset.At
}

// ordersOf reads the load's log, and gives the name of the event at each position.
func ordersOf(t *testing.T, c *client.Client) map[history.Position]string {
	names := map[history.Position]string{}
	for query := (client.EventQuery{Limit: 1000}); ; {
		page, err := c.Events(t.Context(), workload.OrdersTopic, query)
		must(t, err)
		for _, e := range page.Events {
			names[history.Position{Partition: e.Partition, Offset: e.Offset}], _, _ = strings.Cut(string(e.Body), " ")
		}
		if query.Cursor = page.Next; !page.More {
			return names
		}
	}
}

func wantOrdersConfirmedBefore(t *testing.T, moment history.Moment, publishes []*history.Publish, original, restored map[history.Position]string) {
	copies := map[string]int{}
	for at, name := range restored {
		if copies[name]++; name != original[at] {
			t.Errorf("%v holds %s, and held %s", at, name, original[at])
		}
	}
	for _, p := range publishes {
		if p.Outcome == history.Done && p.Ended < moment && slices.Contains(p.Readers, workload.HTTPQueue) && copies[p.Body] != 1 {
			t.Errorf("the log holds %d copies of the confirmed %s", copies[p.Body], p.Body)
		}
	}
}

// wantARecordForEveryEvent fails for a backup that mixes two moments.
func wantARecordForEveryEvent(t *testing.T, c *client.Client) {
	topic, err := c.Topic(t.Context(), workload.OrdersTopic)
	must(t, err)
	for _, name := range []string{workload.HTTPQueue, workload.PushQueue} {
		s, err := c.Subscription(t.Context(), name)
		must(t, err)
		if records := s.Stats.Pending + s.Stats.Delivered; records != topic.Stats.Events {
			t.Errorf("%s has %d records for %d events", name, records, topic.Stats.Events)
		}
	}
}
