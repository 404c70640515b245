package amqp_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"waybill/interop/harness"
)

const clientTimeout = 4 * time.Minute

func tool(t *testing.T, path string) string {
	t.Helper()
	full, err := harness.Tool("amqp-clients", path)
	if err != nil {
		t.Fatal(err)
	}
	return full
}

func command(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = "clients", append(append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1"), env...)
	return cmd
}

func wantOutput(t *testing.T, cmd *exec.Cmd, lines ...string) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if want := strings.Join(lines, "\n"); err != nil || strings.TrimSpace(string(out)) != want {
		t.Fatalf("%s: %v\ngot:\n%s\nwant:\n%s\n%s", cmd, err, out, want, &stderr)
	}
}

// onBoth holds RabbitMQ to the same output, which shows that what is expected is right.
func onBoth(t *testing.T, test func(t *testing.T, url string)) {
	shareBrokers(t)
	t.Run("waybill", func(t *testing.T) { test(t, waybillURL(t)) })
	t.Run("rabbitmq", func(t *testing.T) { test(t, rabbitMQ(t).URL()) })
}

func TestPika(t *testing.T)    { onBoth(t, runPika) }
func TestAmqplib(t *testing.T) { onBoth(t, runAmqplib) }

func runPika(t *testing.T, url string) {
	wantOutput(t, command(t, nil, tool(t, "python/bin/python"), "pika_client.py", url+"%2F"),
		"headers intact: True",
		"confirmed",
		"NackError",
		"UnroutableError",
		"404 NOT_FOUND - no queue 'pika.missing' in vhost '/'",
		"order.created redelivered: False",
		"order.paid redelivered: False",
		"order.paid redelivered: True")
}

func runAmqplib(t *testing.T, url string) {
	wantOutput(t, command(t, []string{"NODE_PATH=" + tool(t, "node/node_modules")}, "node", "amqplib_client.cjs", url),
		"in order: 2000",
		"dead letter: amqplib.work rejected 1",
		"answer: hello!",
		"closed: 3")
}

func TestCelery(t *testing.T) {
	shareBrokers(t)
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			python, env := tool(t, "python/bin/python"), []string{"BROKER_URL=" + waybillURL(t), "QUEUE_TYPE=" + queueType}
			worker, err := harness.StartProcess(
				command(t, env, python, "-m", "celery", "--app=celery_app", "worker", "--concurrency=1", "--loglevel=INFO", "--hostname="+queueType+"@localhost"),
				filepath.Join(t.TempDir(), "worker.log"))
			if err != nil {
				t.Fatal(err)
			}
			defer func() {
				if worker.Kill(); t.Failed() {
					t.Log(worker.Log())
				}
			}()
			if err := worker.AwaitLog(t.Context(), " ready."); err != nil {
				t.Fatal(err)
			}
			wantOutput(t, command(t, env, python, "celery_app.py"),
				"retries: 2",
				"waited for the countdown: True",
				"echo: 1099511627776",
				"workers: 1")
		})
	}
}

func TestSpring(t *testing.T) {
	shareBrokers(t)
	classes := t.TempDir()
	classPath := classes + ":" + tool(t, "spring") + "/*"
	wantOutput(t, command(t, nil, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classPath, "-d", classes, "spring/Listeners.java"))
	wantOutput(t, command(t, nil, "java", "-XX:TieredStopAtLevel=1", "-cp", classPath, "example.Listeners",
		"--spring.rabbitmq.addresses="+strings.TrimSuffix(waybillURL(t), "/"),
		"--spring.rabbitmq.listener.simple.retry.enabled=true",
		"--spring.rabbitmq.listener.simple.retry.max-attempts=3",
		"--spring.rabbitmq.listener.simple.retry.initial-interval=10ms",
		"--spring.main.banner-mode=off", "--logging.level.root=error"),
		"answer: hello!",
		"manual, redelivered: [false, true]",
		"automatic, attempts: 3",
		"dead letter: spring.failing rejected 1")
	s := newSession(t, "waybill", waybillURL(t), "spring")
	for _, queue := range []string{"spring.manual", "spring.failing", "spring.dead"} {
		if left := s.takeAll(queue); left != nil {
			t.Errorf("%s still holds %q", queue, left)
		}
	}
}
