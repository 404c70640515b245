package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	maxHeaderBytes = 8 << 10
	accepted       = "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"
)

type caller struct {
	*Client
	dials atomic.Int64
}

func newCaller(t *testing.T, address string, secured *tls.Config) *caller {
	c := new(caller)
	target, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	c.Client = New(target, &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			c.dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		TLSClientConfig: secured, ForceAttemptHTTP2: true, IdleConnTimeout: time.Hour, MaxResponseHeaderBytes: maxHeaderBytes,
	})
	t.Cleanup(c.CloseIdleConnections)
	return c
}

// post gives the answer's status and body, or the error.
func (c *caller) post(ctx context.Context, body []byte) string {
	response, err := c.Post(ctx, nil, body)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func (c *caller) want(t *testing.T, body []byte, want string) {
	t.Helper()
	if got := c.post(t.Context(), body); !strings.Contains(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// peer is the host's end of one connection.
type peer struct {
	net.Conn
	in *bufio.Reader
}

// answer reads a whole request first. It is false if none came.
func (p peer) answer(text string) bool {
	request, err := http.ReadRequest(p.in)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
		fmt.Fprint(p, text)
	}
	return err == nil
}

func (p peer) awaitClose() { _, _ = io.Copy(io.Discard, p.in) }

// scripted calls a host that runs script on its first connection, and accepts all that comes on any other.
func scripted(t *testing.T, script func(peer)) *caller {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for first := true; ; first = false {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer socket.Close()
				p := peer{socket, bufio.NewReader(socket)}
				if first {
					script(p)
				}
				for !first && p.answer(accepted) {
				}
			})
		}
	})
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	return newCaller(t, "http://"+listener.Addr().String(), nil)
}

func TestAConnectionIsKeptOnlyAfterAWholeAnswerAndNoMore(t *testing.T) {
	const interim = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
	for name, c := range map[string]struct {
		answer, want string
		kept         bool
	}{
		"a length":          {"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", "200 ok", true},
		"chunks":            {"HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\nA: b\r\n\r\n", "500 no", true},
		"interim answers":   {"HTTP/1.1 100 Continue\r\n\r\n" + interim + "HTTP/1.1 204 None\r\n\r\n", "204", true},
		"a long body":       {"HTTP/1.1 200 OK\r\nContent-Length: 20000\r\n\r\n" + strings.Repeat("x", 20000), "200 xxx", true},
		"a wish to close":   {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "200", false},
		"HTTP/1.0":          {"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", "200", false},
		"another protocol":  {"HTTP/1.1 101 Switching\r\n\r\n", "101", false},
		"two answers":       {"HTTP/1.1 204 None\r\n\r\nHTTP/1.1 204 None\r\n\r\n", "204", false},
		"no HTTP":           {"220 ready\r\n", "malformed HTTP", false},
		"a bad chunk":       {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", "chunk length", false},
		"long headers":      {"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("x", maxHeaderBytes) + "\r\n\r\n", "over the limit", false},
		"ceaseless interim": {strings.Repeat(interim, 1000), "over the limit", false},
	} {
		t.Run(name, func(t *testing.T) {
			to := scripted(t, func(p peer) {
				for text := c.answer; p.answer(text); text = accepted {
				}
			})
			to.want(t, []byte("x"), c.want)
			to.want(t, []byte("x"), "202")
			if kept := to.dials.Load() == 1; kept != c.kept {
				t.Errorf("that the connection was kept is %v", kept)
			}
		})
	}
}

func TestARequestIsRepeatedOnlyIfAKeptConnectionGaveNoAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"a kept one ends":      {[]string{accepted, ""}, "202"},
		"a new one ends":       {[]string{""}, errNoAnswer.Error()},
		"an answer breaks off": {[]string{accepted, "HTTP/1.1 200 OK\r\n"}, "unexpected EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			to := scripted(t, func(p peer) {
				for _, text := range c.answers {
					p.answer(text)
				}
			})
			for range len(c.answers) - 1 {
				to.want(t, []byte("x"), "202")
			}
			to.want(t, []byte("x"), c.want)
		})
	}
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	for name, c := range map[string]struct {
		idleTime time.Duration
		host     func(peer)
	}{
		"when its time is up":  {time.Millisecond, func(peer) {}},
		"when the host closes": {time.Hour, func(p peer) { _ = p.Conn.(*net.TCPConn).CloseWrite() }},
		"when the host speaks": {time.Hour, func(p peer) { fmt.Fprint(p, "HTTP/1.1 408 Timeout\r\n\r\n") }},
	} {
		t.Run(name, func(t *testing.T) {
			idle, closed := make(chan struct{}), make(chan struct{})
			to := scripted(t, func(p peer) {
				p.answer(accepted)
				<-idle
				c.host(p)
				p.awaitClose()
				close(closed)
			})
			to.standard.IdleConnTimeout = c.idleTime
			to.want(t, nil, "202")
			close(idle)
			<-closed
			to.want(t, nil, "202")
		})
	}
}

func TestARefusalOfALargeBodyThatIsNotReadIsTheAnswer(t *testing.T) {
	over := make(chan struct{})
	defer close(over)
	to := scripted(t, func(p peer) {
		_, _ = http.ReadRequest(p.in)
		fmt.Fprint(p, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		<-over
	})
	large := make([]byte, 16<<20)
	to.want(t, large, "413")
	to.want(t, large, "202")
}

func TestTheEndOfItsContextEndsARequest(t *testing.T) {
	for name, said := range map[string]string{"before the answer": "", "in its body": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			to := scripted(t, func(p peer) {
				p.answer(accepted)
				p.answer(said)
				cancel()
				p.awaitClose()
			})
			to.want(t, nil, "202")
			if got := to.post(ctx, nil); !strings.Contains(got, net.ErrClosed.Error()) || to.dials.Load() != 1 {
				t.Errorf("got %q after %d dials", got, to.dials.Load())
			}
		})
	}
}

func TestEachRequestGetsItsOwnAnswerInEitherVersionOverTLS(t *testing.T) {
	const callers = 4
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(proto, func(t *testing.T) {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				n, _ := io.Copy(io.Discard, r.Body)
				fmt.Fprint(w, r.Proto, " ", n)
			}))
			server.EnableHTTP2 = proto == "HTTP/2.0"
			server.StartTLS()
			defer server.Close()
			to := newCaller(t, server.URL, &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs})
			var calling sync.WaitGroup
			for i := range callers {
				calling.Go(func() {
					for j := range 40 {
						size := i + j*smallBodyBytes/20
						if got, want := to.post(t.Context(), make([]byte, size)), fmt.Sprint("200 ", proto, " ", size); got != want {
							t.Errorf("got %q, want %q", got, want)
						}
					}
				})
			}
			calling.Wait()

			// A connection that is being watched can be taken back.
			time.Sleep(3 * watchAfter)
			dials := to.dials.Load()
			if to.want(t, nil, proto); to.dials.Load() != dials {
				t.Error("an idle connection was not used")
			}
		})
	}
}

func TestARequestArrivesAsNetHTTPWouldSendIt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, true)
		_, _ = w.Write(dump)
	}))
	defer server.Close()
	to := newCaller(t, server.URL+"/a b/é?q=%20#part", nil)
	to.standard.DisableCompression = true
	arrival := func(byStandard bool, header Header, body []byte) string {
		to.useStandard.Store(byStandard)
		response, err := to.Post(t.Context(), header, body)
		if err != nil {
			return "refused"
		}
		defer response.Body.Close()
		dump, _ := io.ReadAll(response.Body)
		return string(dump)
	}
	for _, header := range []Header{{{"User-Agent", ""}, {"A", ""}}, {{"User-Agent", "a"}, {"B", " é\t1 "}, {"B", "2"}}} {
		for _, body := range [][]byte{nil, []byte("x")} {
			if got, want := arrival(false, header, body), arrival(true, header, body); got != want || !strings.HasPrefix(got, "POST /a%20b") {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
	for c := range 256 {
		for _, f := range []Field{{"A" + string([]byte{byte(c)}), "v"}, {"A", "v" + string([]byte{byte(c)}) + "w"}} {
			response, err := to.postByStandard(t.Context(), Header{f}, nil)
			if err == nil {
				response.Body.Close()
			}
			if refused := arrival(false, Header{f}, nil) == "refused"; refused != (err != nil) {
				t.Errorf("%q: that it is refused is %v, and net/http gives %v", f, refused, err)
			}
		}
	}
}
