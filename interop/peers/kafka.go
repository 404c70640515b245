package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"waybill/interop/harness"
)

// KafkaOptions describe a broker. The zero value is one that starts quickly, for tests.
type KafkaOptions struct {
	// Properties are more lines for server.properties, as NAME=value. A later one wins.
	Properties []string
	// FullSpeed gives the JVM the options of Kafka's own start script.
	FullSpeed bool
}

// Kafka is one Apache Kafka node in KRaft mode, on loopback ports that it keeps across restarts.
type Kafka struct {
	// Process is the current run: it has PID, Log, Signal, Stop and Kill.
	*harness.Process
	// Addr is where clients connect, as HOST:PORT.
	Addr string
	// Dir holds its settings, log and data. Close removes it.
	Dir string

	jvm []string
}

var (
	quickJVM     = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xshare:auto"}
	fullSpeedJVM = []string{
		"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
		"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
	}
)

// One node can keep only one copy of Kafka's own topics.
const kafkaProperties = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.num.partitions=1
group.share.min.record.lock.duration.ms=1000
group.share.min.heartbeat.interval.ms=100
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
`

// KafkaTool prepares a run of a class, or of a Java source file, with Kafka's libraries.
func KafkaTool(ctx context.Context, main string, args ...string) (*exec.Cmd, error) {
	return kafkaJava(ctx, quickJVM, main, args...)
}

func kafkaJava(ctx context.Context, jvm []string, main string, args ...string) (*exec.Cmd, error) {
	libs, err := harness.Tool("kafka", "libs")
	if err != nil {
		return nil, err
	}
	classPath := []string{"-cp", filepath.Join(libs, "*"), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", main}
	return exec.CommandContext(ctx, "java", slices.Concat(jvm, classPath, args)...), nil
}

// StartKafka returns a broker that is ready. The caller must Close it.
func StartKafka(ctx context.Context, opts KafkaOptions) (*Kafka, error) {
	dir, err := os.MkdirTemp("", "kafka-")
	if err != nil {
		return nil, err
	}
	k := &Kafka{Addr: harness.FreeAddr(), Dir: dir, jvm: quickJVM}
	if opts.FullSpeed {
		k.jvm = fullSpeedJVM
	}
	if err = k.format(ctx, opts.Properties); err == nil {
		err = k.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// StartKafkaForTest is StartKafka with the clean-up arranged.
func StartKafkaForTest(t testing.TB, opts KafkaOptions) *Kafka {
	t.Helper()
	k, err := StartKafka(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { k.Close() })
	return k
}

func (k *Kafka) settingsPath() string { return filepath.Join(k.Dir, "server.properties") }

func (k *Kafka) format(ctx context.Context, properties []string) error {
	settings := fmt.Sprintf(kafkaProperties, k.Addr, harness.FreeAddr(), filepath.Join(k.Dir, "data")) + strings.Join(properties, "\n")
	if err := os.WriteFile(k.settingsPath(), []byte(settings), 0o600); err != nil {
		return err
	}
	cmd, err := KafkaTool(ctx, "kafka.tools.StorageTool", "format", "--cluster-id", "d2F5YmlsbC1wZWVyLTAwMQ", "--config", k.settingsPath())
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's storage: %w\n%s", err, out)
	}
	return nil
}

// Restart starts the broker again on the same data and ports, and waits until it is ready.
// If it is still running it is killed first; call Stop before for a graceful restart.
func (k *Kafka) Restart(ctx context.Context) error {
	if k.Process != nil {
		k.Kill()
	}
	const announceStart = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
	cmd, err := kafkaJava(context.WithoutCancel(ctx), append([]string{announceStart}, k.jvm...), "kafka.Kafka", k.settingsPath())
	if err != nil {
		return err
	}
	process, err := harness.StartProcess(cmd, filepath.Join(k.Dir, "kafka.log"))
	if err != nil {
		return err
	}
	k.Process = process
	return k.AwaitLog(ctx, "Kafka Server started")
}

// Stop shuts the broker down in good order.
func (k *Kafka) Stop() error {
	const endedBySIGTERM = 143 // how a JVM exits after running its shutdown hooks
	err := k.Process.Stop()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == endedBySIGTERM {
		return nil
	}
	return err
}

// Close kills the broker and removes its directory.
func (k *Kafka) Close() error {
	if k.Process != nil {
		k.Kill()
	}
	return os.RemoveAll(k.Dir)
}
