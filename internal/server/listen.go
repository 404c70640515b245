package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"waybill/internal/broker"
)

// doorInfo describes a door. Its name is also its flag, its WAYBILL_ variable and its key under "listen".
type doorInfo struct{ name, defaultAddress, serves string }

var doors = []doorInfo{
	{broker.DoorAMQP, "127.0.0.1:5672", "AMQP 0-9-1 (RabbitMQ) clients"},
	{broker.DoorHTTP, "127.0.0.1:7420", "the HTTP API and the dashboard"},
	{broker.DoorKafka, "127.0.0.1:9092", "Kafka clients"},
	{broker.DoorManagement, Off, "RabbitMQ's management API, which the HTTP door also has"},
	{broker.DoorSQS, "127.0.0.1:9324", "SQS and SNS clients"},
}

// listenAddress checks an address as a user wrote it. It gives "" for a door that is off, and
// puts a bare port on loopback.
func listenAddress(address string) (string, error) {
	if strings.EqualFold(address, Off) {
		return "", nil
	}
	hostPort := address
	if !strings.Contains(address, ":") {
		hostPort = "127.0.0.1:" + address
	}
	_, port, _ := net.SplitHostPort(hostPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%q is not an address: write HOST:PORT, or %s", address, Off)
	}
	return hostPort, nil
}

// listen binds every door before the store opens, so that a taken port changes nothing on disk.
func (s *Server) listen() (err error) {
	if s.certificate, err = openCertificate(s.Settings.TLS, s.Logger); err != nil {
		return err
	}
	for _, d := range doors {
		// Settings.check has refused what is not an address.
		address, _ := listenAddress(cmp.Or(s.Settings.Listen[d.name], Off))
		if address == "" {
			continue
		}
		listener, err := s.listenOn(d.name, address)
		if err != nil {
			return err
		}
		if d.name != broker.DoorAMQP && d.name != broker.DoorKafka {
			listener = limitLargeHeaders(listener)
		}
		if s.Settings.TLS.Covers(d.name) {
			listener = s.certificate.protect(listener)
		} else if !isLoopback(listener) {
			s.Logger.Warn("this door is on the network without TLS, so its traffic can be read", "door", d.name)
		}
		s.listeners[d.name] = listener
	}
	return nil
}

// listenOn binds the address that the flag named door gave.
func (s *Server) listenOn(door, address string) (net.Listener, error) {
	// The address that is checked is the one that is bound: a name is resolved only once.
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", door, err)
	}
	if s.Users.Open() && !resolved.IP.IsLoopback() {
		refusal := fmt.Errorf("--%s %s is not a loopback address, and with no users anyone who reached it could do anything: "+
			"add a user first, by setting WAYBILL_ADMIN_SECRET or under \"users\" in the settings file (--config)", door, address)
		if !s.Settings.mayHaveStoredUsers() {
			return nil, refusal
		}
		// No client is accepted before openAccounts has looked.
		s.exposed = cmp.Or(s.exposed, refusal)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use: choose another address with --%s, or close that door with --%[2]s %s", address, door, Off)
	} else if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --%s", err, door)
	}
	return listener, nil
}

func isLoopback(l net.Listener) bool { return l.Addr().(*net.TCPAddr).IP.IsLoopback() }

// LoopbackOnly reports whether no other machine can reach any door.
func (s *Server) LoopbackOnly() bool {
	for _, l := range s.listeners {
		if !isLoopback(l) {
			return false
		}
	}
	return true
}

// Addr is the HOST:PORT that a door is bound to, or "" if it is off.
func (s *Server) Addr(door string) string {
	if l, open := s.listeners[door]; open {
		return l.Addr().String()
	}
	return ""
}

// Addrs holds the Addr of each open door, by name.
func (s *Server) Addrs() map[string]string {
	addrs := map[string]string{}
	for door := range s.listeners {
		addrs[door] = s.Addr(door)
	}
	return addrs
}

// AdvertisedAddr is the HOST:PORT by which others reach a door, or "" if it is off.
func (s *Server) AdvertisedAddr(door string) string { return s.advertised(s.Addr(door)) }

func (s *Server) advertised(bound string) string {
	host, port, err := net.SplitHostPort(bound)
	if err != nil {
		return ""
	}
	if net.ParseIP(host).IsUnspecified() {
		name, _ := os.Hostname()
		host = cmp.Or(name, "localhost")
	}
	return net.JoinHostPort(cmp.Or(strings.Trim(s.Settings.Advertise, "[]"), host), port)
}

// URL is where the HTTP API and the dashboard are, with no final slash; "" if that door is off.
func (s *Server) URL() string {
	if s.Addr(broker.DoorHTTP) == "" {
		return ""
	}
	if s.Settings.TLS.Covers(broker.DoorHTTP) {
		return "https://" + s.AdvertisedAddr(broker.DoorHTTP)
	}
	return "http://" + s.AdvertisedAddr(broker.DoorHTTP)
}
