package amqp

import (
	"net"
	"time"
)

// Most clients write each publish and each ack by itself. To wake for every one costs both sides more than
// the message does, and gains little while the commit before is still syncing. So the reader of a client
// that streams lets its input gather meanwhile.
const (
	// streamingBatch is how many publishes and acks, read together, show that a client streams.
	streamingBatch = 4
	// maxPause keeps a slow store from limiting a connection to one read for each commit.
	maxPause = 2 * time.Millisecond
	// gatherBytes is the input for which the kernel wakes the process even during a pause.
	gatherBytes = 256 << 10
)

// isStreaming is asked before the batch is flushed.
func (c *connection) isStreaming() bool {
	return len(c.batch.messages)+len(c.batch.acks) >= streamingBatch && c.frames.Drained()
}

// pauseReading returns once the connection's last commit has ended, or after maxPause.
func (c *connection) pauseReading() {
	socket, isPlain := c.socket.(*net.TCPConn)
	if !isPlain || c.lastCommit == nil {
		return
	}
	setLowWater(socket, gatherBytes)
	defer setLowWater(socket, 1)
	select {
	case <-c.lastCommit.Done():
	case <-time.After(maxPause):
	}
}
