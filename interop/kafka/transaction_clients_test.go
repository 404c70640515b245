package kafka

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
)

// transactingClient is a scenario in which a program aborts a record, commits one, and is fenced with a third
// open. Its successor then reads what committed, and commits a record along with the group's offset.
func transactingClient(run func(*scene) string) func(*scene) {
	return func(s *scene) {
		const want = "fenced\nread committed at 2\nread after-committed at 6\noffset 3\n"
		s.createTopic(1)
		printed := run(s)
		if s.see("it printed", printed); printed != want {
			s.Errorf("at %s it printed:\n%s", s.address, printed)
		}
	}
}

// The Java client follows KIP-890, and librdkafka the older flow.
var (
	javaTransactions       = transactingClient(func(s *scene) string { return s.java("", "clients/Transact.java", s.address, s.name) })
	librdkafkaTransactions = transactingClient(func(s *scene) string {
		return s.output(exec.CommandContext(s.ctx, s.tool("venv", "bin", "python"), "clients/transact.py", s.address, s.name), "")
	})
)

func TestAnOpenTransactionSurvivesAKillAndKafkasToolAbortsAnother(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "payments")
	waybill := func(args ...string) string {
		printed, err := w.Run(s.ctx, args...)
		s.check(err)
		return printed
	}
	tool := func(args, want string) {
		t.Helper()
		printed := s.java("", "org.apache.kafka.tools.TransactionsCommand", append([]string{"--bootstrap-server", s.address}, strings.Fields(args)...)...)
		if !regexp.MustCompile(want).MatchString(printed) {
			t.Fatalf("%s printed:\n%s\nwant %s", args, printed, want)
		}
	}
	s.createTopic(1)
	waybill("sub", "create", "ledger", "--topic", s.name)
	stuck, kept := s.transactor("stuck", true, longTimeoutMillis), s.transactor("kept", true, longTimeoutMillis)
	stuck.Write(s.name, 0, 0, "never")
	kept.Write(s.name, 0, 0, "before")

	s.check(w.Restart(s.ctx))
	kept.Conn = wire.Dial(t, s.address)
	if got := kept.Write(s.name, 0, 1, "after") + " " + kept.End(true); got != "NONE NONE" {
		t.Fatal(got)
	}
	if got := waybill("tail", s.name, "--no-follow"); strings.Contains(got, "before") {
		t.Errorf("the log was read past an open transaction:\n%s", got)
	}
	tool("list", `payments-kept\s+1\s+\d+\s+CompleteCommit`)
	tool("describe --transactional-id payments-stuck", `Ongoing\s+600000.*payments-0`)
	tool("abort --topic payments --partition 0 --start-offset 0", ``)
	for _, got := range []string{waybill("tail", s.name, "--no-follow"), waybill("consume", "ledger", "--count", "2")} {
		if !regexp.MustCompile(`(?s)before.*after`).MatchString(got) || strings.Contains(got, "never") {
			t.Errorf("got:\n%s", got)
		}
	}
	if got := waybill("actions"); !strings.Contains(got, "transaction payments-stuck") {
		t.Errorf("the actions are:\n%s", got)
	}
}
