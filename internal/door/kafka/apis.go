package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type api struct {
	min, max int16
	// handle is nil for the two requests that carry records, which conn.start runs itself.
	handle      func(*request, kmsg.Request, kmsg.Response)
	beforeLogin bool
}

func handled[Req kmsg.Request, Resp kmsg.Response](min, max int16, handle func(*request, Req, Resp)) api {
	return api{min: min, max: max, handle: func(r *request, req kmsg.Request, resp kmsg.Response) {
		handle(r, req.(Req), resp.(Resp))
	}}
}

func (a api) open() api {
	a.beforeLogin = true
	return a
}

const latestAPIVersions = 4

// apis holds Kafka 4.0's range for each request. Clients guess the broker's release from single
// ranges and switch features on by exact old versions, so they must all be of one release.
//
// Requests for transactions and share groups are left out, which is how a client learns that they
// are missing.
var apis = map[kmsg.Key]api{
	kmsg.ApiVersions:      handled(0, latestAPIVersions, (*request).apiVersions).open(),
	kmsg.SASLHandshake:    handled(0, 1, (*request).saslHandshake).open(),
	kmsg.SASLAuthenticate: handled(0, 2, (*request).saslAuthenticate).open(),
	kmsg.Metadata:         handled(0, 13, (*request).metadata),
	kmsg.DescribeCluster:  handled(0, 2, (*request).describeCluster),
	kmsg.FindCoordinator:  handled(0, 6, (*request).findCoordinator),

	kmsg.Produce:              {min: 0, max: 12},
	kmsg.InitProducerID:       handled(0, 5, (*request).initProducerID),
	kmsg.Fetch:                {min: 4, max: 17},
	kmsg.ListOffsets:          handled(1, 10, (*request).listOffsets),
	kmsg.OffsetForLeaderEpoch: handled(2, 4, (*request).offsetForLeaderEpoch),

	kmsg.JoinGroup:      handled(0, 9, (*request).joinGroup),
	kmsg.SyncGroup:      handled(0, 5, (*request).syncGroup),
	kmsg.Heartbeat:      handled(0, 4, (*request).heartbeat),
	kmsg.LeaveGroup:     handled(0, 5, (*request).leaveGroup),
	kmsg.OffsetCommit:   handled(2, 9, (*request).offsetCommit),
	kmsg.OffsetFetch:    handled(1, 9, (*request).offsetFetch),
	kmsg.OffsetDelete:   handled(0, 0, (*request).offsetDelete),
	kmsg.ListGroups:     handled(0, 5, (*request).listGroups),
	kmsg.DescribeGroups: handled(0, 6, (*request).describeGroups),
	kmsg.DeleteGroups:   handled(0, 2, (*request).deleteGroups),

	kmsg.ConsumerGroupHeartbeat: handled(0, 1, (*request).consumerGroupHeartbeat),

	kmsg.CreateTopics:               handled(2, 7, (*request).createTopics),
	kmsg.DeleteTopics:               handled(1, 6, (*request).deleteTopics),
	kmsg.CreatePartitions:           handled(0, 3, (*request).createPartitions),
	kmsg.DeleteRecords:              handled(0, 2, (*request).deleteRecords),
	kmsg.DescribeConfigs:            handled(1, 4, (*request).describeConfigs),
	kmsg.AlterConfigs:               handled(0, 2, (*request).alterConfigs),
	kmsg.IncrementalAlterConfigs:    handled(0, 1, (*request).incrementalAlterConfigs),
	kmsg.ListPartitionReassignments: handled(0, 0, (*request).listPartitionReassignments),
}

// onlyReads says whether a request stores nothing, and so must not bring its namespace into being.
func (c *conn) onlyReads(req kmsg.Request) bool {
	switch req := req.(type) {
	case *kmsg.FetchRequest, *kmsg.ListOffsetsRequest, *kmsg.OffsetForLeaderEpochRequest, *kmsg.OffsetFetchRequest,
		*kmsg.FindCoordinatorRequest, *kmsg.ListGroupsRequest, *kmsg.DescribeGroupsRequest, *kmsg.ConsumerGroupHeartbeatRequest,
		*kmsg.DescribeClusterRequest, *kmsg.DescribeConfigsRequest, *kmsg.ListPartitionReassignmentsRequest:
		return true
	case *kmsg.MetadataRequest:
		return !c.mayAutoCreate(req)
	case *kmsg.CreateTopicsRequest:
		return req.ValidateOnly
	case *kmsg.CreatePartitionsRequest:
		return req.ValidateOnly
	case *kmsg.AlterConfigsRequest:
		return req.ValidateOnly
	case *kmsg.IncrementalAlterConfigsRequest:
		return req.ValidateOnly
	}
	return false
}

func (r *request) apiVersions(req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if req.Version > latestAPIVersions {
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
	}
	r.software, resp.ApiKeys = req.ClientSoftwareName, r.versions
}
