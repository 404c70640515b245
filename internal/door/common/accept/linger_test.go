package accept_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"waybill/internal/door/common/accept"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func tcpPair(t *testing.T) (client, server net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client = must(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { client.Close() })
	return client, must(listener.Accept())
}

func tlsPair(t *testing.T) (client, server net.Conn) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	client, server = tcpPair(t)
	return tls.Client(client, &tls.Config{InsecureSkipVerify: true}), tls.Server(server, certified.TLS)
}

// lastWords are the ways in which a door says "bye" and closes.
var lastWords = map[string]func(net.Conn){
	"linger": func(conn net.Conn) {
		_, _ = io.WriteString(conn, "bye")
		accept.Linger(conn)
	},
	"splice": func(conn net.Conn) {
		near, owner := net.Pipe()
		go func() {
			_, _ = io.WriteString(owner, "bye")
			owner.Close()
		}()
		accept.Splice(conn, conn, near)
	},
}

func TestAClientThatIsStillSendingIsNotReset(t *testing.T) {
	for way, end := range lastWords {
		for transport, pair := range map[string]func(*testing.T) (net.Conn, net.Conn){"tcp": tcpPair, "tls": tlsPair} {
			t.Run(way+" "+transport, func(t *testing.T) {
				client, server := pair(t)
				ended := make(chan struct{})
				go func() {
					defer close(ended)
					end(server)
				}()
				if heard, err := io.ReadAll(client); string(heard) != "bye" || err != nil {
					t.Fatalf("heard %q, %v", heard, err)
				}
				// A closed socket answers the first of these with a reset, which fails a later one.
				for range 100 {
					if _, err := client.Write(make([]byte, 1000)); err != nil {
						t.Fatal(err)
					}
				}
				client.Close()
				<-ended
			})
		}
	}
}

func TestAClientThatNeverHangsUpIsCutOff(t *testing.T) {
	for way, end := range lastWords {
		synctest.Test(t, func(t *testing.T) {
			client, server := net.Pipe()
			go end(server)
			began := time.Now()
			must(client.Read(make([]byte, 3)))
			for err := error(nil); err == nil; _, err = client.Write([]byte("more")) {
				time.Sleep(700 * time.Millisecond)
			}
			if took := time.Since(began); took != 3500*time.Millisecond {
				t.Errorf("%s: the first write to fail came after %v", way, took)
			}
		})
	}
}
