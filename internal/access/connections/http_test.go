package connections

import (
	"context"
	"errors"
	"net"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func admit(ctx context.Context, address, user, namespace string) *Connection {
	r := httptest.NewRequestWithContext(ctx, "GET", "/", nil)
	r.RemoteAddr = address
	r.Header.Set("User-Agent", "\xff"+strings.Repeat("x", 1000))
	return Admitted(r, user, namespace)
}

func wantListed(t *testing.T, r *Registry, want string) {
	t.Helper()
	var got []string
	for _, c := range r.All() {
		got = append(got, c.Namespace+"/"+c.User)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("listed %q, want %q", got, want)
	}
}

func TestASocketIsListedUnderItsLatestRequest(t *testing.T) {
	var r Registry
	door := r.HTTPDoor("http")
	socket, _ := net.Pipe()
	ctx := door.Opened(t.Context(), socket)
	wantListed(t, &r, "")

	first := admit(ctx, "a:1", "ann", "north")
	if again := admit(ctx, "a:1", "ann", "north"); again != first || len(first.Client) > maxClientBytes+2 || first.Client[0] == 0xff {
		t.Errorf("listed %+v, and then %+v", first, again)
	}
	second := admit(ctx, "a:1", "bob", "south")
	wantListed(t, &r, "south/bob")
	if r.Find("north", second.ID) != nil || r.Find("south", second.ID) != second || len(r.PerDoor("north")) != 0 || r.PerDoor("south")["http"] != 1 {
		t.Error("a connection is found outside its namespace, or not in it")
	}

	door.Closed(socket)
	admit(ctx, "a:1", "ann", "north").StartConsuming("late")
	wantListed(t, &r, "")
}

func TestARelayedClientIsListedWhileItIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Registry
		door, errClosed := r.HTTPDoor("http"), errors.New("closed")
		pass := func(d time.Duration) { time.Sleep(d); synctest.Wait() }

		ctx, answered := door.Relayed(t.Context(), errClosed)
		first := admit(ctx, "a:1", "ann", "north")
		pass(10 * RelayedLinger)
		answered()
		pass(RelayedLinger / 2)
		ctx, answered = door.Relayed(t.Context(), errClosed)
		if admit(ctx, "a:1", "ann", "north") != first {
			t.Error("the client's next request is another connection")
		}
		answered()
		wantListed(t, &r, "north/ann")
		pass(RelayedLinger)
		wantListed(t, &r, "")

		ctx, answered = door.Relayed(t.Context(), errClosed)
		defer answered()
		admit(ctx, "a:1", "ann", "north").Close("enough")
		if cause := context.Cause(ctx); !errors.Is(cause, errClosed) {
			t.Errorf("the request ended with %v", cause)
		}
		wantListed(t, &r, "")
	})
}
