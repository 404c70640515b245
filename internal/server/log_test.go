package server

import (
	"io"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
)

// keepLog collects a server's log, to be read once the server is closed.
func keepLog(settings *Settings) *strings.Builder {
	log := new(strings.Builder)
	settings.Logger = slog.New(slog.NewTextHandler(log, nil))
	return log
}

// tally counts the lines that hold text, and adds up the lines that the log says it left out.
func tally(log *strings.Builder, text string) (written, skipped int) {
	count := regexp.MustCompile(`lines_skipped=(\d+)`)
	for line := range strings.Lines(log.String()) {
		if match := count.FindStringSubmatch(line); match != nil {
			n, _ := strconv.Atoi(match[1])
			skipped += n
		} else if strings.Contains(line, text) {
			written++
		}
	}
	return written, skipped
}

func TestFailedAttemptsAreLoggedAtTheRateThatIsSet(t *testing.T) {
	const failures = 500
	for rate, want := range map[string]int{"7": 7, "-1": failures} {
		settings := localWith(t, t.TempDir(), "log: {failure_rate: "+rate+"}")
		log := keepLog(settings)
		s, c := startLocal(t, settings)
		_, err := c.PutSubscription(t.Context(), client.Subscription{Name: "jobs"})
		succeed(t, err)
		_, err = c.Enqueue(t.Context(), "jobs", make([]client.Event, failures)...)
		succeed(t, err)
		deliveries, err := c.Receive(t.Context(), "jobs", client.ReceiveOptions{Max: failures})
		succeed(t, err)
		var receipts []string
		for _, d := range deliveries {
			receipts = append(receipts, d.Receipt)
		}
		_, err = c.Nack(t.Context(), "jobs", client.Failure{}, receipts...)
		succeed(t, err)
		succeed(t, s.Close())
		if written, skipped := tally(log, "delivery attempt failed"); written != want || skipped != failures-want {
			t.Errorf("at the rate %s, %d lines were written and %d counted", rate, written, skipped)
		}
	}
}

func TestAFloodOfRefusalsIsCountedAndHidesNothingElse(t *testing.T) {
	const attempts = 300
	speakPlainly := func(door string) func(*Server) {
		return func(s *Server) {
			conn, err := net.Dial("tcp", s.Addr(door))
			succeed(t, err)
			defer conn.Close()
			_, _ = io.WriteString(conn, "this is not TLS\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	}
	for text, attempt := range map[string]func(*Server){
		"connection refused":        func(s *Server) { _, _ = amqp.Dial("amqp://admin:wrong@" + s.Addr("amqp")) },
		"closed a Kafka connection": speakPlainly("kafka"),
		"TLS handshake error":       speakPlainly("http"),
	} {
		settings := LocalSettings(t.TempDir())
		settings.AdminSecret, settings.SlowFailedLogins = "right", false
		settings.TLS, _ = writeCertificate(t, t.TempDir())
		settings.TLS.Doors = []string{"http", "kafka"}
		log := keepLog(settings)
		s, _ := startLocal(t, settings)
		began := time.Now()
		for range attempts {
			attempt(s)
		}
		s.Logger.Warn("other news")
		succeed(t, s.Close())

		allowed := 100 + int(10*time.Since(began).Seconds())
		if written, skipped := tally(log, text); written > allowed || written+skipped != attempts || !strings.Contains(log.String(), "other news") {
			t.Errorf("%s: %d lines were written, of %d allowed, and %d counted", text, written, allowed, skipped)
		}
	}
}

func TestTheLogFormatFlagTakesAnyLetterCase(t *testing.T) {
	settings, err := LoadSettings("", map[string]string{"log-format": "JSON"})
	succeed(t, err)
	if handler, ok := settings.Log.logger().Handler().(*slog.JSONHandler); !ok {
		t.Errorf("the handler is no %T", handler)
	}
}
