package buffers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// patience is how long a spool may keep memory that it has had to count.
	patience = time.Second
	// maxStrandedBytes bounds what spools hold when they cannot use the disk, after which requests are refused.
	maxStrandedBytes = 256 << 20
	// maxGrowthBytes is the most that is allocated ahead for content of unknown length.
	maxGrowthBytes = 1 << 20
)

// ErrNoRoom means that a request could be kept neither in memory nor on disk. Sending it again may work.
var ErrNoRoom = errors.New("the server has no room for the request at the moment")

// Spool holds bytes that are coming from a peer or going to one. They are in memory while the budget
// has room and the peer is quick, and otherwise in a file that has no name. One goroutine at a time
// uses it, and must Close it.
type Spool struct {
	budget *Budget
	// expected is the size that a request has announced. incoming is false for a reply.
	expected int
	incoming bool

	// mu keeps out the timer, and is never held while waiting for a peer.
	mu sync.Mutex
	// The content is the first onDisk bytes of file, and then pieces.
	file         *os.File
	pieces       [][]byte
	size, onDisk int
	// memory is the capacity of the pieces, and counted is how much of it the budget knows of.
	memory, counted int
	recycle         func()
	timer           *time.Timer
	// pinned is set while a call that blocks on the peer uses the content itself.
	pinned bool
}

// Incoming returns a spool for a request of that size, or of an unknown one if it is negative. It
// may use the room in spare.
func (b *Budget) Incoming(size int, spare []byte) *Spool {
	s := &Spool{budget: b, expected: size, incoming: true}
	s.mu.Lock()
	defer s.mu.Unlock()
	if size > 0 && cap(spare) >= size && s.count(cap(spare)) {
		s.pieces = [][]byte{spare[:0]}
	}
	return s
}

// Outgoing returns a spool for a reply that begins with the pieces. They become the spool's, and the
// caller must keep no reference to them. recycle, if set, is called by Close if they are still in memory.
func (b *Budget) Outgoing(recycle func(), pieces ...[]byte) *Spool {
	s := &Spool{budget: b, pieces: pieces, recycle: recycle}
	for i, piece := range pieces {
		s.size += len(piece)
		pieces[i] = piece[:len(piece):len(piece)]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if size := s.size; !s.count(size) && !s.spill(nil) {
		s.force(size)
	}
	return s
}

// Len is the size of the content.
func (s *Spool) Len() int { return s.size }

// Write adds a copy of p. It can fail only for a request, with ErrNoRoom.
func (s *Spool) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.pieces) - 1
	if last < 0 || len(p) > cap(s.pieces[last])-len(s.pieces[last]) {
		room := max(len(p), min(s.size, maxGrowthBytes))
		if s.expected >= s.size+len(p) {
			room = s.expected - s.size
		}
		if s.file != nil || !s.count(room) {
			if s.spill(p) {
				s.size += len(p)
				return len(p), nil
			}
			if s.incoming && s.budget.spooled.Load() > max(maxStrandedBytes, s.budget.spoolCapacity) {
				return 0, ErrNoRoom
			}
			room = len(p)
			s.force(room)
		}
		s.pieces, last = append(s.pieces, make([]byte, 0, room)), len(s.pieces)
	}
	s.pieces[last] = append(s.pieces[last], p...)
	s.size += len(p)
	return len(p), nil
}

// count takes more memory, if the budget has room for it.
func (s *Spool) count(bytes int) bool {
	if s.memory+bytes > Allowance {
		more := int64(s.memory + bytes - s.counted)
		if s.budget.spooled.Add(more) > s.budget.spoolCapacity {
			s.budget.spooled.Add(-more)
			return false
		}
		if s.counted += int(more); s.timer == nil {
			s.timer = time.AfterFunc(patience, s.giveWay)
		}
	}
	s.memory += bytes
	return true
}

// force takes more memory, whether or not there is room.
func (s *Spool) force(bytes int) {
	s.memory += bytes
	s.budget.spooled.Add(int64(s.memory - s.counted))
	s.counted = s.memory
}

func (s *Spool) giveWay() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counted > 0 && !s.pinned {
		s.spill(nil)
	}
}

// spill moves the pieces to the file, and more after them. If it cannot, the content is as it was.
func (s *Spool) spill(more []byte) bool {
	b := s.budget
	if b.config.DiskShort != nil && b.config.DiskShort() {
		return false
	}
	b.spilling.Lock()
	defer b.spilling.Unlock()
	var err error
	if s.file == nil {
		if s.file, err = os.CreateTemp(b.config.Dir, "spool-"); err == nil {
			// Without a name, it cannot outlive a crash.
			err = os.Remove(s.file.Name())
		}
	}
	var written int64
	if err == nil {
		content := append(append(net.Buffers{}, s.pieces...), more)
		written, err = content.WriteTo(io.NewOffsetWriter(s.file, int64(s.onDisk)))
	}
	if err != nil {
		b.config.Logger.Warn("cannot move a buffer to a temporary file, so it stays in memory", "error", err)
		return false
	}
	s.onDisk += int(written)
	b.onDisk.Add(written)
	s.dropMemory()
	return true
}

func (s *Spool) dropMemory() {
	s.budget.spooled.Add(-int64(s.counted))
	s.pieces, s.recycle, s.memory, s.counted = nil, nil, 0, 0
}

// Close lets go of the content. It may be called again.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.recycle != nil {
		s.recycle()
	}
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is wanted.
	}
	s.budget.onDisk.Add(-int64(s.onDisk))
	s.file, s.onDisk = nil, 0
	s.dropMemory()
}

// copyOut fills p with the content from an offset on.
func (s *Spool) copyOut(p []byte, offset int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := min(len(p), s.onDisk-offset); n > 0 {
		if _, err := s.file.ReadAt(p[:n], int64(offset)); err != nil {
			return fmt.Errorf("read a buffer back from its temporary file: %w", err)
		}
		p, offset = p[n:], offset+n
	}
	offset -= s.onDisk
	for i := 0; len(p) > 0; i++ {
		piece := s.pieces[i]
		if offset < len(piece) {
			p = p[copy(p, piece[offset:]):]
		}
		offset = max(offset-len(piece), 0)
	}
	return nil
}

// A call that blocks on a peer is given a copy in one of these, so that it pins none of the content.
var transferBuffers = sync.Pool{New: func() any { return new([Allowance]byte) }}

// maxPinnedBytes is the largest content that is ever spared that copy. It takes in the usual Kafka fetch, and the fullest receive.
const maxPinnedBytes = 10 << 20

// pin reports whether the content may be used directly, which keeps it in memory however slow the peer
// is. Such spools together take at most half of the room, so that stalled ones cannot starve the rest.
func (s *Spool) pin(bytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil || bytes > maxPinnedBytes {
		return false
	}
	if s.pinned = s.budget.pinned.Add(int64(bytes)) <= s.budget.spoolCapacity/2; !s.pinned {
		s.budget.pinned.Add(-int64(bytes))
	}
	return s.pinned
}

func (s *Spool) unpin(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget.pinned.Add(-int64(bytes))
	if s.pinned = false; s.timer != nil {
		s.timer.Reset(patience)
	}
}

// WriteTo sends the content to a peer.
func (s *Spool) WriteTo(peer io.Writer) (sent int64, err error) {
	if s.pin(s.size) {
		defer s.unpin(s.size)
		content := append(net.Buffers{}, s.pieces...)
		return content.WriteTo(peer)
	}
	buffer := transferBuffers.Get().(*[Allowance]byte)
	defer transferBuffers.Put(buffer)
	for n := 0; int(sent) < s.size && err == nil; sent += int64(n) {
		part := buffer[:min(Allowance, s.size-int(sent))]
		if n, err = 0, s.copyOut(part, int(sent)); err == nil {
			n, err = peer.Write(part)
		}
	}
	return sent, err
}

// ReadFrom adds what a peer sends, up to the announced size or else until it ends.
func (s *Spool) ReadFrom(peer io.Reader) (int64, error) {
	if s.expected > 0 && s.size == 0 && s.pin(s.expected) {
		defer s.unpin(s.expected)
		if whole := s.roomForAll(); whole != nil {
			n, err := io.ReadFull(peer, whole)
			if s.pieces[0], s.size = whole[:n], n; errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return int64(n), err
		}
		s.mu.Lock()
		s.pinned = false
		s.mu.Unlock()
	}
	buffer := transferBuffers.Get().(*[Allowance]byte)
	defer transferBuffers.Put(buffer)
	if s.expected >= 0 {
		peer = io.LimitReader(peer, int64(s.expected-s.size))
	}
	// The wrappers hide the methods that would have the copy go round the buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{s}, struct{ io.Reader }{peer}, buffer[:])
	if err == nil && s.size < s.expected {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// roomForAll returns an empty spool's one piece at the announced size, or nil if the budget has no room for it.
func (s *Spool) roomForAll() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pieces) == 0 && s.count(s.expected) {
		s.pieces = [][]byte{make([]byte, 0, s.expected)}
	}
	if len(s.pieces) == 0 {
		return nil
	}
	return s.pieces[0][:s.expected]
}

// inOnePiece returns the content if that needs no copy.
func (s *Spool) inOnePiece() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onDisk > 0 || len(s.pieces) != 1 {
		return nil
	}
	return s.pieces[0]
}

func (s *Spool) load() ([]byte, error) {
	if whole := s.inOnePiece(); whole != nil {
		return whole, nil
	}
	whole := make([]byte, s.size)
	return whole, s.copyOut(whole, 0)
}

// Take closes the spool of a whole request, and returns its bytes once share holds what cost says
// that they will take when decoded, themselves included. While it waits, they stay in the spool.
func (s *Spool) Take(ctx context.Context, share *Share, cost func(request []byte) int) ([]byte, error) {
	defer s.Close()
	copyBytes := 0
	if s.inOnePiece() == nil {
		copyBytes = s.size
	}
	if err := share.Reserve(ctx, copyBytes); err != nil {
		return nil, err
	}
	request, err := s.load()
	if err != nil {
		return nil, err
	}
	needed := cost(request)
	if share.Release(); share.TryAdd(needed) {
		return request, nil
	}
	if err := share.Reserve(ctx, needed); err != nil {
		return nil, err
	}
	return s.load()
}

// Read is Take for a request that is all that peer has to give. size is negative if it is unknown.
func (s *Share) Read(ctx context.Context, peer io.Reader, size int, cost func(request []byte) int) ([]byte, error) {
	if s.Release(); size >= 0 && size <= Allowance {
		request := make([]byte, size)
		if _, err := io.ReadFull(peer, request); err != nil {
			return nil, err
		}
		return request, s.Reserve(ctx, cost(request))
	}
	spool := s.budget.Incoming(size, nil)
	defer spool.Close()
	if _, err := spool.ReadFrom(peer); err != nil {
		return nil, err
	}
	return spool.Take(ctx, s, cost)
}
