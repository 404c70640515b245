package amqp_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These tests read and write frames without the door's own codec, so that a fault in it shows.

func readFrame(r io.Reader) (raw []byte, err error) {
	raw = make([]byte, 7)
	if _, err := io.ReadFull(r, raw); err != nil {
		return nil, err
	}
	raw = append(raw, make([]byte, binary.BigEndian.Uint32(raw[3:])+1)...)
	_, err = io.ReadFull(r, raw[7:])
	return raw, err
}

// describeClose gives the scope, code, name and method of a close frame, or "" for any other.
func describeClose(raw []byte) string {
	if raw[0] != 1 {
		return ""
	}
	scope := map[uint32]string{10<<16 | 50: "connection", 20<<16 | 40: "channel"}[binary.BigEndian.Uint32(raw[7:])]
	if scope == "" {
		return ""
	}
	code, textEnd := binary.BigEndian.Uint16(raw[11:]), 14+int(raw[13])
	name, _, _ := strings.Cut(string(raw[14:textEnd]), " ")
	return fmt.Sprintf("%s closed, %d %s, method %d.%d", scope, code, name,
		binary.BigEndian.Uint16(raw[textEnd:]), binary.BigEndian.Uint16(raw[textEnd+2:]))
}

// tap watches a client's socket for closes, whose method ids amqp091-go does not pass on.
type tap struct {
	net.Conn
	input  *bufio.Reader
	unread []byte
	closes chan string
}

func (t *tap) Read(p []byte) (n int, err error) {
	if len(t.unread) == 0 {
		if t.unread, err = readFrame(t.input); err != nil {
			return 0, err
		}
		if closed := describeClose(t.unread); closed != "" {
			t.closes <- closed
		}
	}
	n = copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (s *session) socket() *tap {
	s.t.Helper()
	uri, err := amqp.ParseURI(s.url)
	s.must(err)
	socket, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", uri.Port))
	s.must(err)
	s.t.Cleanup(func() { _ = socket.Close() })
	return &tap{Conn: socket, input: bufio.NewReader(socket), closes: make(chan string, 16)}
}

func (s *session) dialTapped() (*amqp.Connection, *tap) {
	s.t.Helper()
	t := s.socket()
	conn, err := amqp.DialConfig(s.url, amqp.Config{Heartbeat: time.Minute, Dial: func(string, string) (net.Conn, error) { return t, nil }})
	s.must(err)
	return conn, t
}
