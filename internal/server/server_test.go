package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/text/units"
)

func startLocal(t *testing.T, settings *Settings) (*Server, *client.Client) {
	t.Helper()
	s, err := Start(t.Context(), settings)
	succeed(t, err)
	t.Cleanup(func() { _ = s.Close() })
	c, err := client.New(s.URL(), client.Options{RetryFor: -1})
	succeed(t, err)
	return s, c
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestCloseEndsLongPollsAndSilentConnections(t *testing.T) {
	settings := LocalSettings(t.TempDir())
	settings.ShutdownTimeout = time.Hour
	polling := make(chan struct{})
	s, _ := startLocal(t, settings)
	var err error
	s.listeners["polled"], err = net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	s.serve("polled", func() door {
		return s.httpDoor("polled", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(polling)
			<-r.Context().Done()
			_, _ = io.WriteString(w, `"`+context.Cause(r.Context()).Error()+`"`)
		}))
	})
	c, err := client.New("http://"+s.Addr("polled"), client.Options{RetryFor: -1})
	succeed(t, err)
	silent, err := net.Dial("tcp", s.Addr("polled"))
	succeed(t, err)
	defer silent.Close()
	var answer string
	answered := make(chan error)
	go func() { answered <- c.Do(t.Context(), http.MethodGet, "/poll", nil, &answer) }()

	<-polling
	succeed(t, s.Close())
	if err := <-answered; err != nil || answer != errStopping.Error() {
		t.Errorf("the poll got %q, %v", answer, err)
	}
}

func TestWorkersRunForEveryStoredNamespaceAndCanCommitAsTheyStop(t *testing.T) {
	mark := func(ctx context.Context, ns *broker.Namespace) {
		<-ctx.Done()
		runs, err := ns.Documents.Get(context.Background(), "test", "runs")
		err = errors.Join(err, ns.Documents.Put(context.Background(), documents.Document{Kind: "test", Name: "runs", Value: append(runs, '+')}))
		if err != nil {
			t.Error(err)
		}
	}
	dir := t.TempDir()
	startMarking := func() *Server {
		s := newServer(LocalSettings(dir))
		s.namespaceWorkers = []namespaceWorker{mark}
		succeed(t, s.start(t.Context()))
		return s
	}
	first := startMarking()
	_, err := first.Directory.Namespace(t.Context(), "shop")
	succeed(t, errors.Join(err, first.Close()))
	succeed(t, startMarking().Close())

	third, _ := startLocal(t, LocalSettings(dir))
	ns, err := third.Directory.Namespace(t.Context(), "shop")
	succeed(t, err)
	if runs, err := ns.Documents.Get(t.Context(), "test", "runs"); string(runs) != "++" {
		t.Errorf("got %q, %v; want a mark from each of two runs", runs, err)
	}
}

func TestAFailedStartReleasesThePortsAndTheDirectory(t *testing.T) {
	settings := LocalSettings(t.TempDir())
	first, _ := startLocal(t, settings)
	succeed(t, first.Close())
	// This is found only once the ports are bound and the store is open.
	settings.Listen, settings.Push.Allow = first.Addrs(), []string{"broken"}
	_, err := Start(t.Context(), settings)
	wantError(t, err, "broken")
	settings.Push.Allow = nil
	startLocal(t, settings)
}

func TestCloseReportsTheFailureThatStoppedTheServer(t *testing.T) {
	s, _ := startLocal(t, LocalSettings(t.TempDir()))
	succeed(t, s.Ready())
	s.Fail(errors.New("the disk is gone"))
	<-s.Done()
	wantError(t, s.Ready(), "stopping")
	wantError(t, s.Close(), "the disk is gone")
}

func TestADoorThatIsOffIsNotBound(t *testing.T) {
	settings := LocalSettings(t.TempDir())
	settings.Listen[broker.DoorHTTP] = "Off"
	s, err := Start(t.Context(), settings)
	succeed(t, err)
	if s.Addr(broker.DoorHTTP) != "" || s.URL() != "" {
		t.Errorf("it is at %q", s.URL())
	}
	succeed(t, s.Close())
}

func TestWithNoUsersOnlyLoopbackIsAllowed(t *testing.T) {
	for _, d := range doors {
		for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
			settings := LocalSettings(t.TempDir())
			settings.Listen[d.name] = address
			s, err := Start(t.Context(), settings)
			if err == nil {
				succeed(t, s.Close())
			}
			wantError(t, err, "--"+d.name+" "+address+" is not a loopback address")
			wantError(t, err, AdminSecretVariable)
		}
	}
}

func TestConnectionsPastTheLimitAreToldSo(t *testing.T) {
	settings := LocalSettings(t.TempDir())
	settings.MaxHTTPConnections = 1
	s, first := startLocal(t, settings)
	succeed(t, first.Do(t.Context(), http.MethodGet, "/healthz", nil, nil))
	second, err := client.New(s.URL(), client.Options{})
	succeed(t, err)
	wantError(t, second.Do(t.Context(), http.MethodGet, "/healthz", nil, nil), "max_http_connections is 1")

	first.Close()
	for second.Do(t.Context(), http.MethodGet, "/healthz", nil, nil) != nil {
		time.Sleep(time.Millisecond) // The server has yet to see the first connection end.
	}
}

func TestAShortDiskRefusesPublishesAndLetsConsumersDrain(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, c := startLocal(t, LocalSettings(dir))
	_, err := c.PutSubscription(ctx, client.Subscription{Name: "jobs"})
	succeed(t, err)
	_, err = c.Enqueue(ctx, "jobs", client.Event{})
	succeed(t, errors.Join(err, s.Close()))

	settings := LocalSettings(dir)
	settings.DiskReserve = 1 << 20 * units.TiB
	_, c = startLocal(t, settings)
	if _, err := c.Enqueue(ctx, "jobs", client.Event{}); !client.IsRetryable(err) {
		t.Errorf("a publish gave %v", err)
	}
	if got, err := c.Receive(ctx, "jobs", client.ReceiveOptions{Max: 10}); len(got) != 1 {
		t.Errorf("received %d, %v", len(got), err)
	}
}

func TestTheDiskGaugeDoesNotFlap(t *testing.T) {
	var free uint64
	gauge := &diskGauge{reserve: 800, measure: func() (uint64, uint64, error) { return free, 0, nil }}
	for _, step := range []struct {
		free  uint64
		short bool
	}{{800, false}, {799, true}, {850, true}, {900, false}, {850, false}} {
		free = step.free
		if gauge.update(); gauge.short.Load() != step.short {
			t.Errorf("with %d free, short is %v", free, !step.short)
		}
	}
}
