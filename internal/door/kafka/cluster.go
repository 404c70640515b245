package kafka

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/door/common/accept"
)

const loneNodeID = 1

type node = kmsg.MetadataResponseBroker

func nodeAt(id int32, address string) node {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	n := node{NodeID: id, Host: host}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		n.Port = int32(number)
	}
	return n
}

// CheckAdvertise refuses a Config.Advertise to which no client could connect.
func CheckAdvertise(address string) error {
	n := nodeAt(loneNodeID, address)
	_, _, noPort := net.SplitHostPort(address)
	ip := net.ParseIP(n.Host)
	if (noPort == nil && n.Port == 0) || ip.IsUnspecified() || (ip == nil && strings.ContainsAny(n.Host, ":/, ")) {
		return fmt.Errorf("advertise: %q is not a HOST or HOST:PORT that a client can reach", address)
	}
	return nil
}

// Advertised is where a door at local sends its clients, given its Config.Advertise.
func Advertised(advertise, local string) string {
	wanted, actual := nodeAt(loneNodeID, advertise), nodeAt(loneNodeID, local)
	return net.JoinHostPort(cmp.Or(wanted.Host, actual.Host), strconv.Itoa(int(cmp.Or(wanted.Port, actual.Port))))
}

// self leads every partition and coordinates every group, since only a namespace's owner answers for it.
func (c *conn) self() node {
	id := int32(loneNodeID)
	if cluster, ok := c.cfg.Directory.(broker.Cluster); ok {
		id = cluster.Self().ID
	}
	return nodeAt(id, Advertised(c.cfg.Advertise, c.socket.LocalAddr().String()))
}

// nodes lists self first. The others are there so that a client has someone to ask when this one dies.
func (c *conn) nodes() []node {
	nodes := []node{c.self()}
	if cluster, ok := c.cfg.Directory.(broker.Cluster); ok {
		for _, n := range cluster.Nodes() {
			if address := n.Doors[broker.DoorKafka]; address != "" && n.ID != nodes[0].NodeID {
				nodes = append(nodes, nodeAt(n.ID, address))
			}
		}
	}
	return nodes
}

// clusterID has the form of Kafka's. It must outlast restarts, or clients take the server for another.
func (r *request) clusterID() string {
	digest := sha256.Sum256([]byte("waybill/" + r.ns.Name()))
	return base64.RawURLEncoding.EncodeToString(digest[:16])
}

func (r *request) describeCluster(req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	const brokerEndpoints = 1
	if req.EndpointType != brokerEndpoints {
		resp.ErrorCode, resp.ErrorMessage = topicCodes.explain(refuse(kerr.MismatchedEndpointType, "Waybill has no controllers"))
		return
	}
	for _, n := range r.nodes() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: n.NodeID, Host: n.Host, Port: n.Port})
	}
	resp.ClusterID, resp.ControllerID = r.clusterID(), resp.Brokers[0].NodeID
}

// Partitions have no replicas to reassign, so the list is always empty.
func (r *request) listPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest, *kmsg.ListPartitionReassignmentsResponse) {
}

// forward hands the rest of the connection, from frame on, to the namespace's owner. Its metadata
// then leads the client there directly. Only the reader calls it.
func (c *conn) forward(elsewhere *broker.NotOwnerError, frame []byte) error {
	if _, forwarded := c.socket.(broker.ForwardedConn); forwarded {
		return elsewhere
	}
	c.replies <- c.alone(func(*answers) error {
		if c.present.Err() != nil {
			return io.EOF
		}
		owner, err := elsewhere.Dial(c.present, broker.DoorKafka, c.user.Name, c.socket.RemoteAddr())
		if err != nil {
			return fmt.Errorf("reach node %s: %w", elsewhere.Owner.Name, err)
		}
		defer owner.Close()
		if _, err := owner.Write(kbin.AppendBytes(nil, frame)); err != nil {
			return err
		}
		accept.Splice(c.socket, c.in, owner)
		return io.EOF
	})
	c.exclusive.Wait()
	return io.EOF
}
