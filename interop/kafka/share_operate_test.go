package kafka

import (
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/harness"
)

func (s *scene) wantMatch(text, pattern string) {
	s.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		s.Fatalf("want %s in:\n%s", pattern, text)
	}
}

func TestAnOperatorRunsAShareGroupAsASubscription(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "jobs")
	waybill := func(args string) string {
		printed, err := w.Run(s.ctx, strings.Fields(args)...)
		s.check(err)
		return printed
	}
	s.prepareShareGroup()
	s.write("good", "bad")
	s.wantMatch(s.java("", "clients/ShareWorker.java", s.address, s.name, "2"), `^good 1\nbad 1\n$`)
	s.wantMatch(waybill("status"), `jobs +- +- +0 +0 +1 +1 +invalid_payload`)
	s.wantMatch(waybill("dead list jobs"), `invalid_payload`)

	waybill("sub update jobs --order key --retry-initial 200ms")
	waybill("dead redrive jobs --all")
	waybill("publish jobs first --key k")
	waybill("publish jobs second --key k")
	client := s.client(kgo.ShareGroup(s.name), kgo.ConsumeTopics(s.name))
	next := func(want string, status kgo.AckStatus) {
		t.Helper()
		r := s.poll(client, 1)[0]
		if string(r.Value) != want {
			t.Fatalf("got %s, want %s", r.Value, want)
		}
		r.Ack(status)
		s.check(client.FlushAcks(s.ctx))
	}
	next("bad", kgo.AckAccept)
	next("first", kgo.AckRelease)
	next("first", kgo.AckAccept)

	// The same client carries on after a crash, with the record that it held.
	s.wantMatch(string(s.poll(client, 1)[0].Value), "second")
	s.check(w.Restart(s.ctx))
	var again []*kgo.Record
	s.until("the record comes again", func() bool { again = client.PollFetches(s.ctx).Records(); return len(again) > 0 })
	if len(again) != 1 || string(again[0].Value) != "second" || again[0].DeliveryCount() != 1 {
		t.Fatalf("got %s, delivery %d", values(again), again[0].DeliveryCount())
	}
	again[0].Ack(kgo.AckAccept)
	s.check(client.FlushAcks(s.ctx))
	s.wantMatch(waybill("status"), `jobs +- +- +0 +0 +0 +4 `)
}

func TestKafkasShareGroupTools(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "jobs")
	s.createTopic(1)
	s.write("one", "two", "three")
	const (
		configs  = "kafka.admin.ConfigCommand"
		consumer = "org.apache.kafka.tools.consumer.ConsoleShareConsumer"
		groups   = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
	)
	for _, step := range []struct{ tool, args, want string }{
		{configs, "--alter --group workers --add-config share.auto.offset.reset=earliest", `Completed updating config`},
		{consumer, "--topic jobs --group workers --max-messages 3", `^one\ntwo\nthree\n$`},
		{groups, "--list --state", `workers +Empty`},
		{groups, "--reset-offsets --group workers --topic jobs --to-earliest --execute", `workers +jobs +0 +0`},
		{groups, "--describe --group workers", `workers +jobs +0 +0 +3`},
		{groups, "--delete --group workers", `successful`},
	} {
		s.wantMatch(s.java("", step.tool, append([]string{"--bootstrap-server", s.address}, strings.Fields(step.args)...)...), step.want)
	}
}
