package kafka

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/interop/harness"
)

func TestKafkasAdminTools(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: fmt.Sprintf(
		"users: [{name: %s, secret: %s, roles: [admin]}, {name: shop, secret: another-secret, roles: [publish]}]", user, secret)})
	s := newScene(t, w.Kafka, "orders", kgo.SASL(plain.Auth{User: user, Pass: secret}.AsMechanism()))
	_, err := s.admin.CreateTopic(s.ctx, 3, 1, nil, s.name)
	s.check(err)
	s.check(s.client(kgo.ProducerBatchCompression(kgo.NoCompression())).ProduceSync(s.ctx, &kgo.Record{Value: make([]byte, 1000)}).FirstErr())
	login := filepath.Join(t.TempDir(), "login.properties")
	s.check(os.WriteFile(login, fmt.Appendf(nil, "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"+
		"sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=%q password=%q;\n", user, secret), 0o600))

	const tools, configs = "org.apache.kafka.tools.", "kafka.admin.ConfigCommand @ "
	steps := []struct {
		command, want string
		fails         bool
	}{
		{command: tools + "LogDirsCommand @ --describe --topic-list orders", want: `"partition":"orders-\d","size":1070,`},
		{command: tools + "MetadataQuorumCommand @ describe --status", want: `(?s)LeaderId: +1\n.*MaxFollowerLag: +0\n.*CurrentVoters: +\[\{"id": 1,`},
		{command: tools + "MetadataQuorumCommand @ describe --replication", want: `(?m)^1\s.*\s0\s.*Leader`},
		{command: tools + "FeatureCommand @ describe", want: `metadata.version.*FinalizedVersionLevel: 4.3-IV0`},
		{command: tools + "FeatureCommand @ downgrade --feature metadata.version=29", want: `cannot be changed`, fails: true},
		{command: tools + "AclCommand @ --list --topic *", want: `principal=User:shop, host=\*, operation=WRITE, permissionType=ALLOW`},
		{command: tools + "AclCommand @ --add --allow-principal User:ann --operation Read --topic orders", want: `they follow from the roles`, fails: true},
		{command: tools + "TopicCommand @ --describe --topic orders --partition-size-limit-per-response 2", want: `(?s)PartitionCount: 3.*Partition: 0.*Partition: 1.*Partition: 2\s+Leader: 1`},
		{command: tools + "LeaderElectionCommand --bootstrap-server " + s.address + " --admin.config " + login + " --election-type preferred --topic orders --partition 0", want: `already elected`},
		{command: tools + "ClusterTool list-endpoints --bootstrap-server " + s.address + " --config " + login, want: `(?m)^1 +127.0.0.1 `},
		{command: tools + "BrokerApiVersionsCommand @", want: `Produce\(0\): 0 to 13`},
		{command: configs + "--describe --all --broker 1", want: `advertised.listeners=SASL_PLAINTEXT://` + s.address},
		{command: configs + "--alter --topic orders --add-config message.timestamp.type=LogAppendTime", want: `Completed updating`},
		{command: configs + "--describe --entity-type topics", want: `(?s)topic orders.*message.timestamp.type=LogAppendTime`},
		{command: configs + "--describe --entity-type users", want: `'shop' are SCRAM-SHA-256=iterations=4096, SCRAM-SHA-512=iterations=4096`},
		{command: configs + "--describe --entity-type clients", want: `^\s*$`},
		{command: configs + "--alter --client shop --add-config producer_byte_rate=1024", want: `no client quotas`, fails: true},
		{command: configs + "--alter --user shop --delete-config SCRAM-SHA-256", want: `waybill user`, fails: true},
	}
	var input strings.Builder
	for _, step := range steps {
		input.WriteString(strings.Replace(step.command, "@", "--bootstrap-server "+s.address+" --command-config "+login, 1) + "\n")
	}
	printed := s.java(input.String(), "clients/AdminTools.java")
	runs := regexp.MustCompile(`(?s)(.*?)\nexit (\d+)\n`).FindAllStringSubmatch(printed, -1)
	if len(runs) != len(steps) {
		t.Fatalf("%d tools of %d ran:\n%s", len(runs), len(steps), printed)
	}
	for i, step := range steps {
		if output, failed := runs[i][1], runs[i][2] != "0"; failed != step.fails || !regexp.MustCompile(step.want).MatchString(output) {
			t.Errorf("%s exited with %s, and printed:\n%s\nwant %s", step.command, runs[i][2], output, step.want)
		}
	}

	s.check(w.Restart(s.ctx))
	s.check(s.client().ProduceSync(s.ctx, &kgo.Record{Timestamp: anHourAgo}).FirstErr())
	for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name)), 2) {
		if r.Timestamp.Equal(anHourAgo) {
			t.Error("after a restart, a record kept its producer's time")
		}
	}
}
