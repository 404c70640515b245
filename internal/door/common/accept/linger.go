package accept

import (
	"io"
	"net"
	"time"
)

// lingerTimeout is how long a client has to hang up after the server's last word.
const lingerTimeout = 3 * time.Second

// Linger closes a connection on which the last word has been written. It ends the output, and then
// drops input until the client hangs up or three seconds pass. A socket that is closed while input
// still arrives is reset, and the client may then never read that word.
//
// Nothing else may be reading or writing conn. Closing it ends the wait.
func Linger(conn net.Conn) {
	beginLinger(conn)
	_, _ = io.Copy(io.Discard, conn)
	_ = conn.Close()
}

func beginLinger(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(lingerTimeout))
	// A client that waits for the end of the stream need not wait for the timeout.
	if stream, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = stream.CloseWrite()
	}
}

// Splice copies bytes both ways until either side ends, then closes both connections. If the owner
// ends first, the client is closed as by Linger. fromClient reads client, beginning with whatever
// the door has already buffered.
func Splice(client net.Conn, fromClient io.Reader, owner net.Conn) {
	_ = client.SetDeadline(time.Time{})
	_ = owner.SetDeadline(time.Time{})
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		_, _ = io.Copy(owner, fromClient)
		// An owner that takes no more may still have a last word on its way.
		_, _ = io.Copy(io.Discard, fromClient)
		_ = owner.Close()
	}()
	_, _ = io.Copy(client, owner)
	_ = owner.Close()
	beginLinger(client)
	<-hungUp
	_ = client.Close()
}
