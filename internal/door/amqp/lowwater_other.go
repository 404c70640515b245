//go:build !linux

package amqp

import "net"

func setLowWater(*net.TCPConn, int) {}
