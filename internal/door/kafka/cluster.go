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

	"waybill/internal/base/lists"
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
	const brokerEndpoints, controllerEndpoints = 1, 2
	if req.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if req.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		resp.ErrorCode, resp.ErrorMessage = topicCodes.explain(refuse(code, "Waybill has only brokers, and no controllers"))
		return
	}
	for _, n := range r.nodes() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: n.NodeID, Host: n.Host, Port: n.Port})
	}
	resp.ClusterID, resp.ControllerID = r.clusterID(), resp.Brokers[0].NodeID
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = r.authorizedOperations(kmsg.ACLResourceTypeCluster, "")
	}
}

const metadataTopic = "__cluster_metadata"

func (r *request) describeQuorum(req *kmsg.DescribeQuorumRequest, resp *kmsg.DescribeQuorumResponse) {
	if len(req.Topics) != 1 || req.Topics[0].Topic != metadataTopic || len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		resp.Topics = lists.Map(req.Topics, func(t kmsg.DescribeQuorumRequestTopic) kmsg.DescribeQuorumResponseTopic {
			answer := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code})
			}
			return answer
		})
		return
	}
	// The namespace's owner is the one voter, and the namespace's events stand for the quorum's log.
	// Other nodes share its database, so they are never behind.
	end, err := r.ns.Logs.Mark()
	nodes, now := r.nodes(), r.ns.Now().UnixMilli()
	replicas := lists.Map(nodes, func(n node) kmsg.DescribeQuorumResponseTopicPartitionReplicaState {
		return kmsg.DescribeQuorumResponseTopicPartitionReplicaState{ReplicaID: n.NodeID, LogEndOffset: int64(end), LastFetchTimestamp: now, LastCaughtUpTimestamp: now}
	})
	owner := nodes[0]
	quorum := kmsg.DescribeQuorumResponseTopicPartition{
		LeaderID: owner.NodeID, LeaderEpoch: r.ns.Logs.Epoch(), HighWatermark: int64(end), CurrentVoters: replicas[:1], Observers: replicas[1:],
	}
	quorum.ErrorCode, quorum.ErrorMessage = topicCodes.explain(err)
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{quorum}}}
	resp.Nodes = []kmsg.DescribeQuorumResponseNode{{
		NodeID: owner.NodeID, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: r.listenerName(), Host: owner.Host, Port: uint16(owner.Port)}},
	}}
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
