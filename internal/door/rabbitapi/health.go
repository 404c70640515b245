package rabbitapi

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"waybill/internal/broker"
)

// Each check is of the node that answers it.

func passed(facts object) (any, error) {
	answer := object{"status": "ok"}
	maps.Copy(answer, facts)
	return answer, nil
}

func failed(reason string, facts object) (any, error) {
	answer := object{"status": "failed", "reason": reason}
	maps.Copy(answer, facts)
	return reply{http.StatusServiceUnavailable, answer}, nil
}

// aliveness stores nothing, so that a probe costs no commit and leaves no queue behind.
func aliveness(c *call) (any, error) {
	if c.ns.Err() != nil {
		return failed("the virtual host's store is unavailable", nil)
	}
	if c.ns.DiskShort() {
		return failed("the disk is nearly full, so publishes are refused", nil)
	}
	return passed(nil)
}

func checkAlarms(c *call) (any, error) {
	if c.diskShort() {
		return failed("resource alarm(s) in effect", object{"alarms": []object{{"node": c.nodeName(), "resource": "disk"}}})
	}
	return passed(nil)
}

func checkVhosts(c *call) (any, error) {
	var down []string
	for _, ns := range c.guard.Visible(c.user) {
		if ns.Err() != nil {
			down = append(down, vhostOf(ns.Name()))
		}
	}
	if down != nil {
		return failed("Some virtual hosts are down", object{"virtual-hosts": down})
	}
	return checkReady(c)
}

func checkReady(c *call) (any, error) {
	if ready := c.config.Process.Ready; ready != nil && ready() != nil {
		return failed("the server is stopping, or its store is unavailable", nil)
	}
	return passed(nil)
}

// checkQuorum passes because no node holds a replica that another needs.
func checkQuorum(*call) (any, error) { return passed(nil) }

func (c *call) connectionLimitReached() bool {
	open := 0
	for _, connection := range c.config.Connections.All() {
		if connection.Door == broker.DoorAMQP {
			open++
		}
	}
	return open >= c.config.Process.MaxConnections
}

func checkConnectionLimit(c *call) (any, error) {
	if c.connectionLimitReached() {
		return failed("node connection limit is reached", nil)
	}
	return passed(nil)
}

func checkReadyForClients(c *call) (any, error) {
	if c.connectionLimitReached() {
		return checkConnectionLimit(c)
	}
	return checkReady(c)
}

func checkPort(c *call) (any, error) {
	wanted, err := strconv.Atoi(c.path["port"])
	if err != nil {
		return nil, badRequest("Invalid port")
	}
	var ports []int
	for _, address := range c.config.Process.Listeners {
		_, port := splitAddress(address)
		ports = append(ports, port)
	}
	if slices.Sort(ports); !slices.Contains(ports, wanted) {
		return failed("No active listener", object{"missing": wanted, "ports": ports})
	}
	return passed(object{"port": wanted})
}

var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl", "amqp/tls": "amqp/ssl",
	"http_api": "http", "management": "http", "management_ui": "http", "ui": "http", "web": "http",
}

func checkProtocols(c *call) (any, error) {
	var open, absent []string
	for door := range c.config.Process.Listeners {
		open = append(open, c.protocolOf(door))
	}
	for protocol := range strings.SplitSeq(strings.ToLower(c.path["protocols"]), ",") {
		if usual, known := protocolAliases[protocol]; known {
			protocol = usual
		}
		if !slices.Contains(open, protocol) {
			absent = append(absent, protocol)
		}
	}
	if slices.Sort(open); absent != nil {
		return failed("No active listener", object{"missing": absent, "protocols": slices.Compact(open)})
	}
	return passed(object{"protocols": slices.Compact(open)})
}

var daysIn = map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}

func checkCertificate(c *call) (any, error) {
	within, err := strconv.ParseUint(c.path["within"], 10, 16)
	days, known := daysIn[strings.ToLower(c.path["unit"])]
	if err != nil || !known {
		return nil, badRequest("give a whole number, and then days, weeks, months or years")
	}
	if expiry := c.config.Process.CertificateExpiry; expiry != nil && expiry().Before(time.Now().AddDate(0, 0, int(within)*days)) {
		return failed("Certificates expiring", object{"expired": []object{{"node": c.nodeName(), "expires_on": fmt.Sprint(expiry().UTC())}}})
	}
	return passed(nil)
}
