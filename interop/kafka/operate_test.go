package kafka

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/harness"
)

func TestAnOperatorSeesAGroupOvertakenAndResetsIt(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: "alerts: {interval: 100ms}"})
	s := newScene(t, w.Kafka, "billing")
	api, err := client.New(w.URL(), client.Options{})
	s.check(err)
	defer api.Close()
	shows := func(text, pattern string) {
		t.Helper()
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Fatalf("want %s in:\n%s", pattern, text)
		}
	}
	waybill := func(args string) string {
		cmd, err := w.Command(s.ctx, strings.Fields(args)...)
		s.check(err)
		printed, _ := cmd.CombinedOutput()
		return string(printed)
	}
	page := func(path string) string {
		resp, err := api.Open(s.ctx, http.MethodGet, path, nil, nil)
		s.check(err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		s.check(err)
		return string(body)
	}
	alerting := func() bool {
		alerts, err := api.Alerts(s.ctx)
		s.check(err)
		return len(alerts) == 1 && alerts[0].Kind == "group_overtaken" && alerts[0].Subject == s.name
	}
	retain := func(milliseconds string) {
		_, err := s.admin.AlterTopicConfigs(s.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: &milliseconds}}, s.name)
		s.check(err)
	}

	s.createTopic(1)
	s.write("a", "b", "c", "d", "e")
	consumer := s.client(kgo.ConsumerGroup(s.name), kgo.ConsumeTopics(s.name), kgo.DisableAutoCommit())
	s.check(consumer.CommitRecords(s.ctx, s.poll(consumer, 2)...))
	shows(waybill("group show billing"), `(?s)stable, with 1 member.*billing +0 +2 +5 +3 .*127.0.0.1 +billing \[0\]`)
	shows(waybill("group reset billing --to latest --yes"), `stop its consumers`)
	shows(waybill("group delete billing --yes"), `stop its consumers`)
	consumer.Close()

	retain("1")
	s.until("retention overtakes the group", alerting)
	retain("-1")
	s.write("f")
	shows(waybill("group list"), `billing +empty +0 +1 +\S+ +3 +classic\n`)
	shows(page("/group?name=billing"), `missed 3 records`)
	for _, series := range []string{`members\{.*\} 0`, `lag_records\{.*\} 1`, `lag_seconds\{.*\} \d`, `missed_records\{group="billing".*topic="billing"\} 3`} {
		shows(page("/metrics"), `waybill_kafka_group_`+series)
	}

	shows(waybill("group reset billing"), `give one of --to and --offset`)
	shows(waybill("group reset billing --to latest"), `add --yes`)
	shows(waybill("group reset billing --to 1h --dry-run"), `billing +0 +5\nNothing was changed`)
	s.wantCommitted(2)
	shows(waybill("group reset billing --topic billing --partition 0 --offset 99 --yes"), `billing +0 +6\n`)
	s.wantCommitted(6)
	s.until("the alert resolves", func() bool { return !alerting() })
	shows(waybill("group show billing --json"), `"missed": ?3`)
	shows(waybill("group delete billing --yes"), `Deleted billing`)
	shows(waybill("group show billing"), `not found`)
}
