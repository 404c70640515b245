package kafka

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

func TestRunningConsumersNoticeARestoreFromSeveralRestartsAgo(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "restored")
	s.createTopic(1)
	java, err := peers.KafkaTool(s.ctx, "clients/Follow.java", s.address, s.name, "java")
	s.check(err)
	outputs := map[string]func() string{
		"franz-go":        s.follow(),
		"java":            s.background(java),
		"confluent-kafka": s.background(exec.CommandContext(s.ctx, s.tool("venv", "bin", "python"), "clients/follow.py", s.address, s.name, "confluent")),
	}
	awaitRead := func(value string) {
		for name, output := range outputs {
			s.until(name+" reads "+value, func() bool { return strings.Contains(output(), "read "+value+"\n") })
		}
	}
	restart := func() {
		s.check(w.Restart(s.ctx))
		s.conn = wire.Dial(t, w.Kafka)
	}
	run := func(args ...string) {
		_, err := w.Run(s.ctx, args...)
		s.check(err)
	}

	written := []string{"kept"}
	s.write(written...)
	awaitRead("kept")
	backup := filepath.Join(t.TempDir(), "backup")
	run("backup", backup)
	for i := range 3 {
		written = append(written, fmt.Sprint("lost-", i))
		s.write(written[i+1])
		awaitRead(written[i+1])
		if i < 2 {
			restart()
		}
	}
	// Restarts that come faster than one a second carry the epoch ahead of the clock.
	passed := time.Date(2026, 1, 1, 0, 0, int(s.leaderEpoch())+1, 0, time.UTC)
	w.Kill()
	s.until("the clock passes the epoch", func() bool { return time.Now().After(passed) })

	// The log grows past the consumers' offsets where they cannot see it, so that no offset is out of range.
	w.DataDir, w.Kafka = filepath.Join(w.Dir, "restored"), harness.FreeAddr()
	run("restore", backup)
	restart()
	reusing := []string{"new-0", "new-1", "new-2", "new-3", "new-4"}
	s.write(reusing...)
	w.Kafka = s.address
	restart()

	awaitRead("new-4")
	for name, output := range outputs {
		var read []string
		for line := range strings.Lines(output()) {
			if value, ok := strings.CutPrefix(line, "read "); ok {
				read = append(read, strings.TrimSpace(value))
			}
		}
		// A repeat would mean that a plain restart was taken for a restore.
		if !slices.Equal(read, slices.Concat(written, reusing)) {
			t.Errorf("%s printed:\n%s", name, output())
		}
	}
}

// Sarama names the leader epoch in its fetches, but never asks where one ended.
func TestSaramaReadsOnWhenTheEpochRises(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "restarted")
	s.createTopic(1)
	config := sarama.NewConfig()
	config.Consumer.Retry.Backoff = 50 * time.Millisecond
	consumer, err := sarama.NewConsumer([]string{s.address}, config)
	s.check(err)
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(s.name, 0, sarama.OffsetOldest)
	s.check(err)
	defer partition.Close()
	passThrough := func(value string) {
		s.write(value)
		s.until("it reads "+value, func() bool { return len(partition.Messages()) > 0 })
		if got := string((<-partition.Messages()).Value); got != value {
			t.Errorf("it read %s, want %s", got, value)
		}
	}

	passThrough("before")
	s.check(w.Restart(s.ctx))
	s.conn = wire.Dial(t, s.address)
	passThrough("after")
}

// background starts a program, and returns a way to see what it has printed.
func (s *scene) background(cmd *exec.Cmd) func() string {
	process, err := harness.StartProcess(cmd, filepath.Join(s.TempDir(), "log"))
	s.check(err)
	s.Cleanup(process.Kill)
	return process.Log
}

// follow reads with franz-go. It joins no group, since after a restart it would go back to its last commit.
func (s *scene) follow() func() string {
	client := s.client(kgo.ConsumeTopics(s.name))
	var mu sync.Mutex
	var printed strings.Builder
	go func() {
		for s.ctx.Err() == nil {
			fetches := client.PollFetches(s.ctx)
			mu.Lock()
			fetches.EachError(func(_ string, _ int32, err error) { fmt.Fprintln(&printed, err) })
			fetches.EachRecord(func(r *kgo.Record) { fmt.Fprintln(&printed, "read", string(r.Value)) })
			mu.Unlock()
		}
	}()
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return printed.String()
	}
}
