package kafka

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// memberProcess is a client that reads the topic NAME in the group NAME, and commits each record, until
// its input ends. It prints "record VALUE", and "assigned", "revoked" or "lost" with a partition.
type memberProcess struct {
	input io.Closer
	ended chan error

	mu    sync.Mutex
	lines []string
}

func (s *scene) startMemberProcess(cmd *exec.Cmd) *memberProcess {
	input, err := cmd.StdinPipe()
	s.check(err)
	output, err := cmd.StdoutPipe()
	s.check(err)
	cmd.Stderr = cmd.Stdout
	s.check(cmd.Start())
	p := &memberProcess{input: input, ended: make(chan error, 1)}
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.mu.Lock()
			p.lines = append(p.lines, lines.Text())
			p.mu.Unlock()
		}
		p.ended <- cmd.Wait()
		close(p.ended)
	}()
	s.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-p.ended; s.Failed() {
			s.Logf("%s printed:\n%s", cmd.Args[len(cmd.Args)-3:], strings.Join(p.printed(""), "\n"))
		}
	})
	return p
}

func (p *memberProcess) printed(prefix string) (rest []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range p.lines {
		if after, ok := strings.CutPrefix(line, prefix); ok {
			rest = append(rest, after)
		}
	}
	return rest
}

func (p *memberProcess) partitions() int {
	return len(p.printed("assigned ")) - len(p.printed("revoked "))
}

func TestJavaAndLibrdkafkaMoveALiveGroupOverAndBackThroughAKill(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: "kafka: {consumer_heartbeat_interval: 200ms}"})
	s := newScene(t, w.Kafka, "moving")
	const partitions = 6
	s.createTopic(partitions)
	java := func(protocol string) *exec.Cmd {
		cmd, err := peers.KafkaTool(s.ctx, "clients/GroupMember.java", s.address, s.name, protocol)
		s.check(err)
		return cmd
	}
	var everyone, running []*memberProcess
	var sent []string
	// round waits until the partitions are shared evenly, and then until a record in each is committed.
	round := func(protocol string) {
		t.Helper()
		s.until("the partitions are shared", func() bool {
			for _, p := range running {
				if len(p.ended) > 0 || len(p.printed("lost ")) > 0 {
					t.Fatal("a member ended, or lost its partitions")
				}
			}
			classic, modern := s.describeGroup(6), s.describeConsumerGroup(s.name)
			stable := map[string]bool{
				"classic":  classic.State == "Stable" && len(classic.Members) == len(running),
				"consumer": modern.State == "Stable" && len(modern.Members) == len(running),
			}
			return stable[protocol] && !slices.ContainsFunc(running, func(p *memberProcess) bool { return p.partitions() != partitions/len(running) })
		})
		for p := range int32(partitions) {
			sent = append(sent, fmt.Sprint(len(sent)))
			s.check(kerr.ErrorForCode(s.conn.Produced(wire.Produce(s.name, p, wire.Batch(nil, sent[len(sent)-1]))).ErrorCode))
		}
		s.until("they are committed", func() bool {
			committed, _ := s.admin.FetchOffsets(s.ctx, s.name)
			total := 0
			committed.Each(func(o kadm.OffsetResponse) { total += int(o.At) })
			return total == len(sent)
		})
	}
	start := func(cmd *exec.Cmd) {
		p := s.startMemberProcess(cmd)
		everyone, running = append(everyone, p), append(running, p)
	}
	stopLatest := func() {
		p := running[len(running)-1]
		s.check(p.input.Close())
		s.check(<-p.ended)
		running = running[:len(running)-1]
	}
	tool := func(args, want string) {
		t.Helper()
		printed := s.java("", "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", append([]string{"--bootstrap-server", s.address}, strings.Fields(args)...)...)
		if !regexp.MustCompile(want).MatchString(printed) {
			t.Fatalf("%s printed:\n%s\nwant %s", args, printed, want)
		}
	}

	start(java("classic"))
	round("classic")
	start(java("consumer"))
	start(exec.CommandContext(s.ctx, s.tool("venv", "bin", "python"), "clients/group_member.py", s.address, s.name))
	round("consumer")

	epoch := s.describeConsumerGroup(s.name).Epoch
	s.check(w.Restart(s.ctx))
	s.conn = wire.Dial(t, s.address)
	round("consumer")
	if after := s.describeConsumerGroup(s.name).Epoch; after != epoch {
		t.Errorf("the kill took the group from epoch %d to %d", epoch, after)
	}
	tool("--list --type --state", `moving +Consumer +Stable`)
	tool("--describe --group moving", `moving +moving +5 +3 +3 +0 `)
	tool("--describe --group moving --members --verbose", `(?s)UPGRADED.* false`)
	cmd, err := w.Command(s.ctx, "group", "show", s.name)
	s.check(err)
	if shown := s.output(cmd, ""); !regexp.MustCompile(`(?s)stable, with 3 members.*\] +classic\n`).MatchString(shown) || strings.Count(shown, " consumer\n") != 2 {
		t.Errorf("waybill group show printed:\n%s", shown)
	}

	stopLatest()
	round("consumer")
	stopLatest()
	round("classic")
	stopLatest()
	var got []string
	for _, p := range everyone {
		got = append(got, p.printed("record ")...)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(sent))) {
		t.Errorf("of %d records the members read %v", len(sent), got)
	}
}
