package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/server"
)

func TestStatusListsTheKafkaGroupsThatAreFurthestBehind(t *testing.T) {
	const events = groupsInStatus + 1
	ctx := t.Context()
	s := must(server.Start(ctx, server.LocalSettings(t.TempDir())))
	defer s.Close()
	c := must(client.New(s.URL(), client.Options{}))
	defer c.Close()
	must(c.PutTopic(ctx, client.Topic{Name: "orders"}))
	must(c.PublishBatch(ctx, "orders", make([]client.Event, events)))
	kafka := kadm.NewClient(must(kgo.NewClient(kgo.SeedBrokers(s.Addr(broker.DoorKafka)))))
	defer kafka.Close()
	for lag := range events {
		var offsets kadm.Offsets
		offsets.AddOffset("orders", 0, int64(events-lag), -1)
		must(0, kafka.CommitAllOffsets(ctx, fmt.Sprint("lags-", lag), offsets))
	}

	var out strings.Builder
	root := newRootCommand()
	root.SetArgs([]string{"status", "--server", s.URL()})
	root.SetOut(&out)
	must(0, root.ExecuteContext(ctx))
	want := regexp.MustCompile(`\nGROUP .*\nlags-10 +\w+ +0 +10 .*\n(lags-[1-9] .*\n){9}These are the furthest behind. See all 11 `)
	if !want.MatchString(out.String()) {
		t.Errorf("status printed:\n%s", &out)
	}
}
