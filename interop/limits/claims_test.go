//go:build linux

package limits

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/protocol/amqp/wire"
)

// A claim is the start of a request that says how long the rest will be.
type claim struct {
	name    string
	address func(*site) string
	limit   int
	// says is in the answer to a claim past the limit, or in the log if there is no answer.
	says  string
	start func(n int) string
}

func httpClaim(line string, headers ...string) func(int) string {
	return func(n int) string {
		return head(line, append([]string{fmt.Sprint("Content-Length: ", n)}, headers...)...)
	}
}

func kafkaClaim(key byte) func(int) string {
	return func(n int) string { return string(append(binary.BigEndian.AppendUint32(nil, uint32(n)), 0, key)) }
}

// amqpOpening is all that a client says until it has channel 1.
func amqpOpening() *wire.Writer {
	w := &wire.Writer{Bytes: []byte(wire.ProtocolHeader)}
	w.Method(0, wire.ConnectionStartOK).LongBytes(nil).ShortString("PLAIN").LongBytes([]byte("\x00guest\x00guest")).ShortString("").End()
	w.Method(0, wire.ConnectionTuneOK).Short(8).Long(128 * KiB).Short(0).End()
	w.Method(0, wire.ConnectionOpen).ShortString("/").ShortString("").Flags().End()
	w.Method(1, wire.ChannelOpen).ShortString("").End()
	return w
}

func amqpFrameClaim(before []byte) func(int) string {
	return func(n int) string {
		return string(before) + string(binary.BigEndian.AppendUint32([]byte{wire.FrameMethod, 0, 0}, uint32(n)))
	}
}

func amqpBodyClaim(n int) string {
	w := amqpOpening()
	w.Method(1, wire.BasicPublish).Short(0).ShortString("t").ShortString("").Flags().End()
	w.Frame(wire.Frame{Kind: wire.FrameHeader, Channel: 1, Payload: append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(n)), 0, 0)})
	w.Frame(wire.Frame{Kind: wire.FrameBody, Channel: 1, Payload: []byte("a")})
	return string(w.Bytes)
}

// A crowd claims the most that it may and sends next to nothing. Then a claim past the limit must be refused without the rest.
func TestLengthsThatAreClaimedAndNeverSent(t *testing.T) {
	t.Parallel()
	http, amqp := func(s *site) string { return s.HTTP }, func(s *site) string { return s.AMQP }
	kafka, aws := func(s *site) string { return s.Kafka }, func(s *site) string { return s.SQS }
	for _, c := range []claim{
		{"an HTTP event", http, 16 * MiB, "16777216", httpClaim("POST /v1/topics/t/events")},
		{"an HTTP batch", http, 100 * MiB, "104857600", httpClaim("POST /v1/topics/t/batch")},
		{"definitions", http, 64 * MiB, "67108864", httpClaim("POST /api/definitions")},
		{"an SQS request", aws, 8 * MiB, "8388608", httpClaim("POST /", "X-Amz-Target: AmazonSQS.SendMessage")},
		{"an AMQP frame in the handshake", amqp, 8*KiB - wire.FrameOverheadBytes, "the limit is", amqpFrameClaim([]byte(wire.ProtocolHeader))},
		{"an AMQP frame", amqp, 128*KiB - wire.FrameOverheadBytes, "the limit is 131072", amqpFrameClaim(amqpOpening().Bytes)},
		{"an AMQP body", amqp, 16 * MiB, "16777216", amqpBodyClaim},
		{"a Kafka produce", kafka, 64 * MiB, "67108864", kafkaClaim(0)},
		{"another Kafka request", kafka, 2 * MiB, "2097152", kafkaClaim(3)},
	} {
		onSite(t, c.name, 0, func(s *site) {
			send := func(n int) net.Conn {
				conn, err := net.Dial("tcp", c.address(s))
				s.must(err)
				s.t.Cleanup(func() { _ = conn.Close() })
				_, err = io.WriteString(conn, c.start(n))
				s.must(err)
				return conn
			}
			const crowd = 300
			for range crowd {
				send(c.limit)
			}
			conn, heard := send(2*GiB-1), new(strings.Builder)
			for deadline := time.Now().Add(quickly); !strings.Contains(heard.String()+s.Log(), c.says); {
				if time.Now().After(deadline) {
					s.t.Fatalf("the claim got no refusal that says %q, only %q", c.says, heard)
				}
				_ = conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
				_, _ = io.Copy(heard, conn)
			}
		})
	}
}

// A crowd sends nearly the most headers that it may, and holds back their end. Once that comes, each gets its answer.
func TestLargeHeadersTakeTurns(t *testing.T) {
	t.Parallel()
	onSite(t, "HTTP", 0, func(s *site) {
		const crowd = 100
		unfinished := []byte(strings.TrimSuffix(head("GET /v1/topics", "Padding: "+text(2*MiB-KiB)), "\r\n"))
		var sending, answered sync.WaitGroup
		sending.Add(crowd)
		for range crowd {
			answered.Go(func() {
				err := exchange(s.HTTP, func(w io.Writer) {
					// The socket's buffers may not take it all while the server does not read.
					sent := sync.OnceFunc(sending.Done)
					time.AfterFunc(time.Second, sent)
					_, _ = w.Write(unfinished)
					sent()
					sending.Wait()
					_, _ = io.WriteString(w, "\r\n")
				})
				if err != nil {
					s.t.Error(err)
				}
			})
		}
		answered.Wait()
	})
}
