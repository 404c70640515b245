package amqp

import (
	"net"
	"syscall"
)

// setLowWater sets how much input makes a socket readable. Go's poller is woken whenever it becomes so, also
// while no goroutine reads. It fails only on a socket that has been closed.
func setLowWater(socket *net.TCPConn, bytes int) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
	}
}
