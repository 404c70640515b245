package buffers

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

const mebibyte = 1 << 20

// reserving starts to reserve, and returns once that has ended or is waiting.
func reserving(ctx context.Context, b *Budget, bytes int) (share *Share, ended chan error) {
	share, ended = new(b.Share()), make(chan error, 1)
	go func() { ended <- share.Reserve(ctx, bytes) }()
	synctest.Wait()
	return share, ended
}

func wantUse(t *testing.T, b *Budget, want Use) {
	t.Helper()
	synctest.Wait()
	if got := b.Use(); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestLargeWorkTakesTurnsAndSmallWorkPassesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Config{})
		first, _ := reserving(t.Context(), b, 20*mebibyte)
		oversized, _ := reserving(t.Context(), b, 2*DefaultBytes)
		last, _ := reserving(t.Context(), b, 5*mebibyte)
		wantUse(t, b, Use{Bytes: 20 * mebibyte, Waiting: 2})

		medium, _ := reserving(t.Context(), b, mebibyte)
		small, _ := reserving(t.Context(), b, 100)
		wantUse(t, b, Use{Bytes: 21*mebibyte + 100, Waiting: 2})
		medium.Release()
		small.Release()

		first.Release()
		wantUse(t, b, Use{Bytes: 2 * DefaultBytes, Waiting: 1})
		oversized.Release()
		wantUse(t, b, Use{Bytes: 5 * mebibyte})
		last.Release()
		wantUse(t, b, Use{})
	})
}

func TestAWaiterThatGivesUpLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Config{})
		ctx, giveUp := context.WithCancel(t.Context())
		reserving(t.Context(), b, 20*mebibyte)
		_, ended := reserving(ctx, b, 20*mebibyte)
		reserving(t.Context(), b, 5*mebibyte)
		giveUp()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		wantUse(t, b, Use{Bytes: 25 * mebibyte})
	})
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func TestRequestsThatEachNeedTheWholeBudgetAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, sent := New(Config{Bytes: 3 * mebibyte, Dir: t.TempDir()}), noise(mebibyte)
		for i := range 8 {
			go func() {
				share := b.Share()
				defer share.Release()
				size := []int{len(sent), -1}[i%2]
				got, err := share.Read(t.Context(), bytes.NewReader(sent), size, func(request []byte) int { return 10 * len(request) })
				if err != nil || !bytes.Equal(got, sent) {
					t.Errorf("got %d bytes and %v", len(got), err)
				}
				if held := b.Use().Bytes; held >= 20*mebibyte {
					t.Errorf("%d bytes are held", held)
				}
				time.Sleep(time.Minute)
			}()
		}
		time.Sleep(8 * time.Minute)
		wantUse(t, b, Use{})
	})
}

func TestASlowPeerHoldsNoMemoryAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		b, sent := New(Config{Dir: dir}), noise(maxPinnedBytes+mebibyte)
		incoming, outgoing := b.Incoming(len(sent), nil), b.Outgoing(nil, sent[:7], sent[7:])
		peerReads, peerWrites := io.Pipe()
		go func() { _, _ = outgoing.WriteTo(peerWrites); outgoing.Close() }()
		if _, err := io.CopyN(incoming, peerReads, mebibyte); err != nil {
			t.Fatal(err)
		}
		wantUse(t, b, Use{Bytes: 2 * int64(len(sent))})
		time.Sleep(patience)
		wantUse(t, b, Use{DiskBytes: int64(len(sent)) + mebibyte})
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Errorf("a crash would leave %v", files)
		}

		_, readErr := incoming.ReadFrom(peerReads)
		got, err := incoming.Take(t.Context(), new(b.Share()), func([]byte) int { return 0 })
		if err = errors.Join(readErr, err); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("got %d bytes and %v", len(got), err)
		}
		wantUse(t, b, Use{})
	})
}

func TestWithoutADiskRepliesStayWholeAndRequestsAreBounded(t *testing.T) {
	for _, config := range []Config{
		{Bytes: mebibyte, Dir: filepath.Join(t.TempDir(), "missing")},
		{Bytes: mebibyte, Dir: t.TempDir(), DiskShort: func() bool { return true }},
	} {
		b, sent := New(config), noise(mebibyte)
		var got bytes.Buffer
		if _, err := b.Outgoing(nil, sent).WriteTo(&got); err != nil || !bytes.Equal(got.Bytes(), sent) {
			t.Errorf("got %d bytes and %v", got.Len(), err)
		}
		for range maxStrandedBytes / mebibyte {
			b.Outgoing(nil, sent)
		}
		if _, err := b.Incoming(len(sent), nil).Write(sent); !errors.Is(err, ErrNoRoom) {
			t.Errorf("got %v", err)
		}
	}
}
