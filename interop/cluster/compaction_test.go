package cluster_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"waybill/client"
)

func TestATopicCompactedOnPostgreSQLRestoresToADataDirectory(t *testing.T) {
	t.Parallel()
	const keys, rounds = 50, 20
	node, file := startNode(t, newStoreURL(t), ""), filepath.Join(t.TempDir(), "backup")
	c := clientOf(t, node, client.Options{})
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "state", Compact: new(true), MaxCompactionLag: new(client.Duration(time.Millisecond))})
	must(t, err)
	// Each round leaves out one more key, so every chunk keeps an event.
	latest := make([]string, keys)
	for round := range rounds {
		var events []client.Event
		for key := round; key < keys; key++ {
			events = append(events, client.Event{Key: fmt.Sprint(key), Body: fmt.Append(nil, round)})
		}
		placed, err := c.PublishBatch(t.Context(), "state", events)
		must(t, err)
		for i, p := range placed {
			latest[round+i] = p.ID
		}
	}
	holdsOnlyTheLatest := func() bool {
		page, err := c.Events(t.Context(), "state", client.EventQuery{})
		must(t, err)
		var ids []string
		for _, e := range page.Events {
			ids = append(ids, e.ID)
		}
		return fmt.Sprint(ids) == fmt.Sprint(latest)
	}
	eventually(t, "the topic is compacted", holdsOnlyTheLatest)
	mustRun(t, node, "backup", file)
	must(t, node.Stop())
	mustRun(t, node, "check")

	node.Options.Store, node.DataDir = "", filepath.Join(node.Dir, "restored")
	mustRun(t, node, "restore", file)
	mustRun(t, node, "check")
	must(t, node.Restart(t.Context()))
	if c = clientOf(t, node, client.Options{}); !holdsOnlyTheLatest() {
		t.Error("the restored log differs")
	}
}
