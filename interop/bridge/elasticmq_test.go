package bridge_test

import (
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
)

// TestElasticMQ repeats, on a second imitation of SQS, what depends on how receives are counted.
func TestElasticMQ(t *testing.T) {
	t.Parallel()
	addr := harness.FreeAddr()
	host, port, _ := net.SplitHostPort(addr)
	server := sure(harness.StartProcess(exec.Command("java", "-cp", filepath.Join(sure(harness.Tool("elasticmq", "lib"))(t), "*"),
		"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Drest-stats.enabled=false",
		"-Drest-sqs.bind-hostname="+host, "-Drest-sqs.bind-port="+port, "-Dnode-address.host="+host, "-Dnode-address.port="+port,
		"-Daws.region=us-east-1", "-Daws.accountId=123456789012", "org.elasticmq.server.Main"), filepath.Join(t.TempDir(), "log")))(t)
	t.Cleanup(server.Kill)
	must(t, server.AwaitPort(t.Context(), addr))
	m := moto{newProxy(t, addr), sqstest.NewClient("http://"+addr, "any", "any")}
	t.Run("the time carries over", func(t *testing.T) { carriesTheTime(t, m) })
	t.Run("failing commits", func(t *testing.T) { outlastsFailingCommits(t, m.newLimitedQueue(t)) })
	t.Run("a short disk", func(t *testing.T) { outlastsRestartsOnAShortDisk(t, m.newLimitedQueue(t)) })
	t.Run("held messages", m.keepsHiddenWhatItHolds)
	t.Run("no permission to extend", m.takesNoMoreWhileItHolds)
}
