package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
)

// The range is below those from which kernels pick the ports of outgoing connections, so a port
// stays free while its server restarts.
const firstPort, portCount = 10_000, 20_000

// reservations holds the UDP twin of each port given out, for the life of the process. That keeps
// test programs that run side by side from choosing the same one.
var reservations sync.Map

// FreePort returns a loopback TCP port that no other call, in any process, will return.
// It panics if the machine has none.
func FreePort() int {
	var err error
	for range 1000 {
		port := firstPort + rand.N(portCount)
		if err = reserve(loopback(port)); err == nil {
			return port
		}
	}
	panic(fmt.Sprintf("no free loopback port: %v", err))
}

// FreeAddr is FreePort as 127.0.0.1:PORT.
func FreeAddr() string { return loopback(FreePort()) }

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func reserve(address string) error {
	twin, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	reservations.Store(address, twin)
	// A child forked meanwhile would hold the socket past its close.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return probe.Close()
}
