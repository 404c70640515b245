package kafka

import (
	"regexp"
	"strings"
	"testing"

	"waybill/interop/harness"
)

func TestKafkasOwnTools(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "orders")
	const (
		topics    = "org.apache.kafka.tools.TopicCommand"
		configs   = "kafka.admin.ConfigCommand"
		producer  = "org.apache.kafka.tools.ConsoleProducer"
		consumer  = "org.apache.kafka.tools.consumer.ConsoleConsumer"
		groups    = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
		writePerf = "org.apache.kafka.tools.ProducerPerformance"
		readPerf  = "org.apache.kafka.tools.ConsumerPerformance"
	)
	for _, step := range []struct{ tool, args, input, want string }{
		{topics, "--create --topic orders --partitions 1 --replication-factor 3 --config retention.ms=3600000", "", `Created topic orders`},
		{producer, "--topic orders --reader-property parse.key=true", "k\tone\nk\ttwo\nk\tthree\n", ``},
		{consumer, "--topic orders --group billing --from-beginning --max-messages 2", "", `^one\ntwo\n$`},
		{groups, "--describe --group billing", "", `billing +orders +0 +2 +3 +1 `},
		{groups, "--reset-offsets --group billing --topic orders --shift-by -1 --execute", "", `billing +orders +0 +1`},
		{consumer, "--topic orders --group billing --max-messages 2", "", `^two\nthree\n$`},
		{topics, "--alter --topic orders --partitions 3", "", ``},
		{configs, "--alter --topic orders --add-config retention.bytes=1073741824", "", `Completed updating config`},
		{topics, "--describe --topic orders", "", `PartitionCount: 3.*retention.bytes=1073741824.*\n.*Leader: 1`},
		{writePerf, "--topic orders --num-records 20000 --record-size 1024 --throughput -1", "", `(?m)^20000 records sent`},
		{readPerf, "--topic orders --num-records 20003 --timeout 120000", "", `, 20003, `},
		{topics, "--delete --topic orders", "", ``},
	} {
		printed := s.java(step.input, step.tool, append([]string{"--bootstrap-server", s.address}, strings.Fields(step.args)...)...)
		if !regexp.MustCompile(step.want).MatchString(printed) {
			t.Fatalf("%s %s printed:\n%s\nwant %s", step.tool, step.args, printed, step.want)
		}
	}
	if s.lookUp(s.name, false).ErrorCode == 0 {
		t.Error("the topic is still there")
	}
}
