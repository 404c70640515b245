// Package moving_test runs the commands of the guides docs/from-*.md, section by section, between
// the built program and the broker that each guide leaves and returns to.
package moving_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reader follows one guide in a shell. Its variables stand in for those that the guide exports.
type reader struct {
	t         *testing.T
	page, dir string
	env       []string
}

func newReader(t *testing.T, guide string, server *harness.Waybill, variables ...string) *reader {
	page, err := os.ReadFile("../../docs/" + guide)
	check(t, err)
	binary, err := harness.Binary()
	check(t, err)
	dir := t.TempDir()
	check(t, os.Symlink(binary, filepath.Join(dir, "waybill")))
	env := append(peers.AWSEnv(dir, "any", "any"), "PATH="+dir+":/usr/bin:"+os.Getenv("PATH"), "WAYBILL_SERVER="+server.URL())
	return &reader{t: t, page: string(page), dir: dir, env: append(env, variables...)}
}

func (r *reader) run(script string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", script)
	shell.Dir, shell.Env, shell.WaitDelay = r.dir, r.env, time.Second
	printed, err := shell.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s\n%v:\n%s", script, err, printed)
	}
	r.t.Logf("%s\n%s", script, printed)
	return string(printed)
}

// follow runs the sh blocks under a heading.
func (r *reader) follow(heading string) {
	r.t.Helper()
	_, section, _ := strings.Cut(r.page, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(section, -1)
	if len(blocks) == 0 {
		r.t.Fatalf("there are no commands under %q", heading)
	}
	for _, block := range blocks {
		r.run(block[1])
	}
}

// await repeats a script until what it prints matches.
func (r *reader) await(script, pattern string) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !regexp.MustCompile(pattern).MatchString(r.run(script)); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%s never printed %s", script, pattern)
		}
	}
}

func channelTo(t *testing.T, url string) *amqp.Channel {
	conn, err := amqp.Dial(url)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	channel, err := conn.Channel()
	check(t, err)
	check(t, channel.Confirm(false))
	return channel
}

func publishOrder(t *testing.T, channel *amqp.Channel, body string) {
	confirm, err := channel.PublishWithDeferredConfirm("orders", "order.paid", true, false, amqp.Publishing{Body: []byte(body), CorrelationId: "c-1"})
	if check(t, err); !confirm.Wait() {
		t.Fatalf("%s was not confirmed", body)
	}
}

func nextBill(t *testing.T, channel *amqp.Channel) amqp.Delivery {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		got, ok, err := channel.Get("billing", true)
		if check(t, err); ok {
			return got
		}
	}
	t.Fatal("billing stayed empty")
	return amqp.Delivery{}
}

func TestFromRabbitMQAndBack(t *testing.T) {
	rabbit, err := peers.StartManagedRabbitMQ(t.Context(), t.TempDir())
	check(t, err)
	t.Cleanup(rabbit.Kill)
	server := harness.StartForTest(t, harness.Options{})
	r := newReader(t, "from-rabbitmq.md", server, "RABBITMQ_URL="+rabbit.URL(), "RABBITMQ_API=http://guest:guest@"+rabbit.ManagementAddr+"/api")
	old, moved := channelTo(t, rabbit.URL()), channelTo(t, "amqp://guest:guest@"+server.AMQP+"/")
	check(t, old.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	_, err = old.QueueDeclare("billing", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	check(t, err)
	check(t, old.QueueBind("billing", "order.*", "orders", false, nil))
	publishOrder(t, old, "before")

	r.follow("1. Copy the exchanges and queues")
	r.follow("2. Move the consumers")
	if got := nextBill(t, moved); string(got.Body) != "before" || got.RoutingKey != "order.paid" || got.Headers["amqp-correlation-id"] != "c-1" {
		t.Errorf("through the source came %+v", got)
	}
	publishOrder(t, moved, "after")
	r.follow("3. Move the publishers")
	r.follow("The way back")
	if got := nextBill(t, old); string(got.Body) != "after" || got.RoutingKey != "billing" || got.Headers["waybill-type"] != "order.paid" {
		t.Errorf("back came %+v", got)
	}
}

func TestFromKafkaAndBack(t *testing.T) {
	kafka := peers.StartKafkaForTest(t, peers.KafkaOptions{Properties: []string{"num.partitions=4"}})
	server := harness.StartForTest(t, harness.Options{})
	r := newReader(t, "from-kafka.md", server, "KAFKA_BROKER="+kafka.Addr, "NEW_BROKER="+server.Kafka)
	tool, err := peers.KafkaTool(t.Context(), "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand")
	check(t, err)
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", strings.Join(tool.Args, "' '"))
	check(t, os.WriteFile(filepath.Join(r.dir, "kafka-consumer-groups.sh"), []byte(script), 0o700))
	const produce, consume = " | kcat -P -t orders -K : -X partitioner=murmur2 -b ", "kcat -q -G billing -X auto.offset.reset=earliest -c 1 orders -b "
	r.run("echo k:before" + produce + "$KAFKA_BROKER")

	r.follow("1. Copy the topic")
	r.await("waybill tail orders --from earliest --no-follow", "before")
	r.follow("2. Move the producers and consumers")
	if got := r.run("echo k:after" + produce + "$NEW_BROKER; " + consume + "$NEW_BROKER"); got != "after\n" {
		t.Errorf("the moved group read %q", got)
	}
	r.await("kcat -q -C -e -t orders -b $KAFKA_BROKER", "^before\nafter\n$")
	r.follow("The way back")
	if got := r.run("echo k:back" + produce + "$KAFKA_BROKER; " + consume + "$KAFKA_BROKER"); got != "back\n" {
		t.Errorf("the group that went back read %q", got)
	}
}

func TestFromSQSAndBack(t *testing.T) {
	moto, err := peers.StartMoto(t.Context(), t.TempDir())
	check(t, err)
	t.Cleanup(moto.Kill)
	server := harness.StartForTest(t, harness.Options{})
	r := newReader(t, "from-sqs.md", server, "WAYBILL_SQS_URL=http://"+server.SQS, "OLD_ENDPOINT="+moto.URL(), "OLD_QUEUE="+moto.URL()+"/123456789012/billing")
	const old, moved = "aws --endpoint-url $OLD_ENDPOINT ", "aws --endpoint-url $WAYBILL_SQS_URL "
	const receive = "sqs receive-message --wait-time-seconds 5 --visibility-timeout 600 --output text --query 'Messages[].Body' --queue-url "
	// A long poll of the deleted source can still take what is pushed back, and hides it for the queue's timeout.
	r.run(old + "sqs create-queue --queue-name billing --attributes VisibilityTimeout=2; " + old + "sqs send-message --queue-url $OLD_QUEUE --message-body before")

	r.follow("1. Make the queues and topics")
	r.follow("2. Move the consumers")
	r.await(moved+receive+"$WAYBILL_SQS_URL/000000000000/billing", "^before\n$")
	r.run(moved + "sns publish --topic-arn arn:aws:sns:us-east-1:000000000000:orders --message after")
	r.follow("3. Move the publishers")
	r.follow("The way back")
	r.await(old+receive+"$OLD_QUEUE", "^after\n$")
}
