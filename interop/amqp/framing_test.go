package amqp_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func frame(kind byte, channel uint16, payload string) []byte {
	raw := binary.BigEndian.AppendUint16([]byte{kind}, channel)
	raw = binary.BigEndian.AppendUint32(raw, uint32(len(payload)))
	return append(append(raw, payload...), 0xCE)
}

func method(channel uint16, class, id byte, fields string) []byte {
	return frame(1, channel, string([]byte{0, class, 0, id})+fields)
}

func short(s string) string { return string([]byte{byte(len(s))}) + s }
func long(s string) string  { return string(binary.BigEndian.AppendUint32(nil, uint32(len(s)))) + s }

func contentHeader(bodyBytes uint64) []byte {
	return frame(2, 1, "\x00\x3c\x00\x00"+string(binary.BigEndian.AppendUint64(nil, bodyBytes))+"\x00\x00")
}

const protocolHeader = "AMQP\x00\x00\x09\x01"

var (
	plainLogin     = login("PLAIN", "\x00guest\x00guest")
	openDefault    = method(0, 10, 40, short("/")+"\x00\x00")
	openChannel    = method(1, 20, 10, "\x00")
	publishNowhere = method(1, 60, 40, "\x00\x00"+short("")+short("nowhere")+"\x00")
)

func login(mechanism, response string) []byte {
	return method(0, 10, 11, long("")+short(mechanism)+long(response)+short("en_US"))
}

// loginWith advertises a capability.
func loginWith(capability, mechanism, response string) []byte {
	properties := short("capabilities") + "F" + long(short(capability)+"t\x01")
	return method(0, 10, 11, long(properties)+short(mechanism)+long(response)+short("en_US"))
}

// refusedLogins needs a server that has users.
func refusedLogins(s *session) {
	var sockets []*tap
	for _, capability := range []string{"authentication_failure_close", "basic.nack"} {
		for _, attempt := range [][2]string{{"PLAIN", "\x00guest\x00wrong"}, {"PLAIN", "malformed"}, {"UNKNOWN", ""}} {
			socket, _ := s.converse([]byte(protocolHeader))
			s.must(errorOf(socket.Write(loginWith(capability, attempt[0], attempt[1]))))
			sockets = append(sockets, socket)
		}
	}
	// RabbitMQ takes seconds to drop each.
	for _, socket := range sockets {
		if answer, err := readFrame(socket.input); err != nil {
			s.see("dropped:", !errors.Is(err, os.ErrDeadlineExceeded))
		} else {
			s.see(describeClose(answer))
		}
	}
}

// tune asks for 2,047 channels and frames of 128 KiB.
func tune(heartbeatSeconds byte) []byte {
	return method(0, 10, 31, "\x07\xff\x00\x02\x00\x00\x00"+string([]byte{heartbeatSeconds}))
}

// converse sends each message and reads one frame in answer to it.
func (s *session) converse(messages ...[]byte) (socket *tap, last []byte) {
	s.t.Helper()
	socket = s.socket()
	s.must(socket.SetDeadline(time.Now().Add(patience)))
	for _, message := range messages {
		s.must(errorOf(socket.Write(message)))
		var err error
		last, err = readFrame(socket.input)
		s.must(err)
	}
	return socket, last
}

// onChannel opens a connection and a channel by hand, and then sends frames and reads one.
func (s *session) onChannel(frames ...[]byte) (*tap, []byte) {
	s.t.Helper()
	return s.converse([]byte(protocolHeader), plainLogin, slices.Concat(tune(0), openDefault), openChannel, slices.Concat(frames...))
}

func (s *session) tryFrames(what string, frames ...[]byte) {
	s.t.Helper()
	socket, answer := s.onChannel(frames...)
	defer socket.Close()
	s.see(what+":", describeClose(answer))
}

var framing = map[string]scenario{
	"another protocol": func(s *session) {
		socket := s.socket()
		s.must(errorOf(socket.Write([]byte("AMQP\x00\x00\x09\x09"))))
		answer := make([]byte, len(protocolHeader))
		s.must(errorOf(io.ReadFull(socket.input, answer)))
		s.see(fmt.Sprintf("%q", answer))
	},
	"closes that cross": func(s *session) {
		socket, answer := s.onChannel(method(0, 90, 10, ""))
		s.see(describeClose(answer))
		s.must(errorOf(socket.Write(method(0, 10, 50, "\x00\xc8\x00\x00\x00\x00\x00"))))
		answer, err := readFrame(socket.input)
		s.see(fmt.Sprintf("%x", answer), err)
	},
	"AMQPLAIN": func(s *session) {
		response := short("LOGIN") + "S" + long("guest") + short("PASSWORD") + "S" + long("guest")
		_, answer := s.converse([]byte(protocolHeader), login("AMQPLAIN", response))
		s.see(fmt.Sprintf("%x", answer))
	},
	"ANONYMOUS": func(s *session) {
		_, start := s.converse([]byte(protocolHeader))
		s.see("offered:", strings.Contains(string(start), "ANONYMOUS"))
		_, answer := s.converse([]byte(protocolHeader), login("ANONYMOUS", ""), slices.Concat(tune(0), openDefault))
		s.see(fmt.Sprintf("%x", answer))
	},
	"deleting the queue that the channel consumes": func(s *session) {
		cancels := 0
		for i := range 10 {
			q := s.queue(fmt.Sprint(i), amqp.Table{"x-queue-type": []string{"classic", "quorum"}[i%2]})
			socket, answer := s.converse([]byte(protocolHeader), loginWith("consumer_cancel_notify", "PLAIN", "\x00guest\x00guest"),
				slices.Concat(tune(0), openDefault), openChannel,
				method(1, 60, 20, "\x00\x00"+short(q)+short("c")+"\x00"+long("")), method(1, 50, 40, "\x00\x00"+short(q)+"\x00"))
			s.see(fmt.Sprintf("%x", answer))
			// Now and then RabbitMQ sends no cancel to so new a consumer.
			s.must(socket.SetDeadline(time.Now().Add(2 * time.Second)))
			if next, _ := readFrame(socket.input); slices.Equal(next, method(1, 60, 30, short("c")+"\x01")) {
				cancels++
			}
		}
		s.see("a cancel follows:", cancels > 0)
	},
	"frames out of place": func(s *session) {
		s.tryFrames("a second open", openChannel)
		s.tryFrames("a channel that is not open", method(2, 90, 10, ""))
		s.tryFrames("a header with no publish", contentHeader(0))
		s.tryFrames("a body with no publish", frame(3, 1, "x"))
		s.tryFrames("a body with no header", publishNowhere, frame(3, 1, "x"))
		s.tryFrames("a method in place of a header", publishNowhere, method(1, 90, 10, ""))
		s.tryFrames("a method in place of a body", publishNowhere, contentHeader(5), method(1, 90, 10, ""))
		s.tryFrames("a channel's method on channel 0", method(0, 90, 10, ""))
		s.tryFrames("a heartbeat on a channel", frame(8, 1, ""))
	},
	"broken frames": func(s *session) {
		unterminated := method(1, 90, 10, "")
		unterminated[len(unterminated)-1] = 0
		s.tryFrames("no end marker", unterminated)
		s.tryFrames("an unknown type", frame(9, 1, "x"))
		s.tryFrames("too large", []byte{3, 0, 1, 0x7f, 0xff, 0xff, 0xff})
		s.tryFrames("fields cut short", method(1, 50, 10, "\x00\x00\x09ab"))
		s.tryFrames("prefetch by size", method(1, 60, 10, "\x00\x00\x10\x00\x00\x01\x00"))
	},
	"heartbeats": func(s *session) {
		socket, _ := s.converse([]byte(protocolHeader), plainLogin, slices.Concat(tune(2), openDefault))
		beat, err := readFrame(socket.input)
		s.see(fmt.Sprintf("%x", beat), err)
		_, err = io.Copy(io.Discard, socket.input)
		s.see("a silent client is dropped:", !errors.Is(err, os.ErrDeadlineExceeded))
	},
}
