package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type api struct {
	min, max int16
	needs    need
	start    starter
}

// need is what a request needs of its user's namespace.
type need int

const (
	nothing need = iota // so it may come before a login
	reading
	writing // unless onlyReads finds that this one stores nothing
)

// starter does the reader's part of a request, and returns the writer's.
type starter func(*request, kmsg.Request) reply

// handled runs a handler alone in the writer, and sends the response that it fills in.
func handled[Req kmsg.Request, Resp kmsg.Response](handle func(*request, Req, Resp)) starter {
	return func(r *request, req kmsg.Request) reply {
		return r.alone(func(out *answers) error {
			defer r.endRead()
			resp := req.ResponseKind()
			if handle(r, req.(Req), resp.(Resp)); r.abandon != nil {
				return r.abandon
			}
			out.respond(r.header, resp)
			return r.login.failure
		})
	}
}

const latestAPIVersions = 4

// apis holds Kafka 4.3's range for each request. Clients guess the broker's release from single
// ranges and switch features on by exact old versions, so they must all be of one release.
// Some also go by which requests are listed, so those that can only be refused are here too.
var apis = map[kmsg.Key]api{
	kmsg.ApiVersions:      {0, latestAPIVersions, nothing, handled((*request).apiVersions)},
	kmsg.SASLHandshake:    {0, 1, nothing, handled((*request).saslHandshake)},
	kmsg.SASLAuthenticate: {0, 2, nothing, handled((*request).saslAuthenticate)},
	kmsg.Metadata:         {0, 13, writing, handled((*request).metadata)},
	kmsg.DescribeCluster:  {0, 2, reading, handled((*request).describeCluster)},
	kmsg.FindCoordinator:  {0, 6, reading, handled((*request).findCoordinator)},

	kmsg.Produce:              {0, 13, writing, startProduce},
	kmsg.InitProducerID:       {0, 5, writing, handled((*request).initProducerID)},
	kmsg.Fetch:                {4, 18, reading, startFetch},
	kmsg.ListOffsets:          {1, 11, reading, handled((*request).listOffsets)},
	kmsg.OffsetForLeaderEpoch: {2, 4, reading, handled((*request).offsetForLeaderEpoch)},

	kmsg.AddPartitionsToTxn:   {0, 5, writing, handled((*request).addPartitionsToTxn)},
	kmsg.AddOffsetsToTxn:      {0, 4, writing, handled((*request).addOffsetsToTxn)},
	kmsg.TxnOffsetCommit:      {0, 5, writing, handled((*request).txnOffsetCommit)},
	kmsg.EndTxn:               {0, 5, writing, handled((*request).endTxn)},
	kmsg.WriteTxnMarkers:      {1, 2, writing, handled((*request).writeTxnMarkers)},
	kmsg.ListTransactions:     {0, 2, reading, handled((*request).listTransactions)},
	kmsg.DescribeTransactions: {0, 0, reading, handled((*request).describeTransactions)},
	kmsg.DescribeProducers:    {0, 0, reading, handled((*request).describeProducers)},

	kmsg.JoinGroup:      {0, 9, writing, handled((*request).joinGroup)},
	kmsg.SyncGroup:      {0, 5, writing, handled((*request).syncGroup)},
	kmsg.Heartbeat:      {0, 4, writing, handled((*request).heartbeat)},
	kmsg.LeaveGroup:     {0, 5, writing, handled((*request).leaveGroup)},
	kmsg.OffsetCommit:   {2, 10, writing, handled((*request).offsetCommit)},
	kmsg.OffsetFetch:    {1, 10, reading, handled((*request).offsetFetch)},
	kmsg.OffsetDelete:   {0, 0, writing, handled((*request).offsetDelete)},
	kmsg.ListGroups:     {0, 5, reading, handled((*request).listGroups)},
	kmsg.DescribeGroups: {0, 6, reading, handled((*request).describeGroups)},
	kmsg.DeleteGroups:   {0, 2, writing, handled((*request).deleteGroups)},

	kmsg.ConsumerGroupHeartbeat: {0, 1, writing, handled((*request).consumerGroupHeartbeat)},
	kmsg.ConsumerGroupDescribe:  {0, 1, reading, handled((*request).consumerGroupDescribe)},

	kmsg.CreateTopics:               {2, 7, writing, handled((*request).createTopics)},
	kmsg.DeleteTopics:               {1, 6, writing, handled((*request).deleteTopics)},
	kmsg.CreatePartitions:           {0, 3, writing, handled((*request).createPartitions)},
	kmsg.DeleteRecords:              {0, 2, writing, handled((*request).deleteRecords)},
	kmsg.DescribeConfigs:            {1, 4, reading, handled((*request).describeConfigs)},
	kmsg.AlterConfigs:               {0, 2, writing, handled((*request).alterConfigs)},
	kmsg.IncrementalAlterConfigs:    {0, 1, writing, handled((*request).incrementalAlterConfigs)},
	kmsg.ListPartitionReassignments: {0, 0, reading, handled((*request).listPartitionReassignments)},

	kmsg.ShareGroupHeartbeat:       {1, 1, writing, handled((*request).shareGroupHeartbeat)},
	kmsg.ShareGroupDescribe:        {1, 1, reading, handled((*request).shareGroupDescribe)},
	kmsg.ShareFetch:                {1, 2, reading, startShareFetch},
	kmsg.ShareAcknowledge:          {1, 2, reading, handled((*request).shareAcknowledge)},
	kmsg.DescribeShareGroupOffsets: {0, 1, reading, handled((*request).describeShareGroupOffsets)},
	kmsg.AlterShareGroupOffsets:    {0, 0, writing, handled((*request).alterShareGroupOffsets)},
	kmsg.DeleteShareGroupOffsets:   {0, 0, writing, handled((*request).deleteShareGroupOffsets)},

	kmsg.DescribeLogDirs:              {1, 5, reading, handled((*request).describeLogDirs)},
	kmsg.DescribeTopicPartitions:      {0, 0, reading, handled((*request).describeTopicPartitions)},
	kmsg.DescribeQuorum:               {0, 2, reading, handled((*request).describeQuorum)},
	kmsg.ListConfigResources:          {0, 1, reading, handled((*request).listConfigResources)},
	kmsg.DescribeACLs:                 {1, 3, reading, handled((*request).describeACLs)},
	kmsg.DescribeUserSCRAMCredentials: {0, 0, reading, handled((*request).describeSCRAMUsers)},

	// These are answered in unsupported.go.
	kmsg.CreateACLs:                 {1, 3, reading, handled((*request).createACLs)},
	kmsg.DeleteACLs:                 {1, 3, reading, handled((*request).deleteACLs)},
	kmsg.AlterUserSCRAMCredentials:  {0, 0, reading, handled((*request).alterSCRAMUsers)},
	kmsg.DescribeClientQuotas:       {0, 1, reading, handled((*request).describeClientQuotas)},
	kmsg.AlterClientQuotas:          {0, 1, reading, refused(errNoQuotas)},
	kmsg.CreateDelegationToken:      {1, 3, reading, handled((*request).refuseTokens)},
	kmsg.RenewDelegationToken:       {1, 2, reading, handled((*request).refuseTokens)},
	kmsg.ExpireDelegationToken:      {1, 2, reading, handled((*request).refuseTokens)},
	kmsg.DescribeDelegationToken:    {1, 3, reading, handled((*request).refuseTokens)},
	kmsg.ElectLeaders:               {0, 2, reading, handled((*request).electLeaders)},
	kmsg.AlterPartitionAssignments:  {0, 1, reading, handled((*request).alterPartitionAssignments)},
	kmsg.AlterReplicaLogDirs:        {1, 2, reading, handled((*request).alterReplicaLogDirs)},
	kmsg.UpdateFeatures:             {0, 2, reading, refused(errFixedFeatures)},
	kmsg.UnregisterBroker:           {0, 0, reading, refused(errNoRegistrations)},
	kmsg.AddRaftVoter:               {0, 1, reading, refused(errNoVoters)},
	kmsg.RemoveRaftVoter:            {0, 0, reading, refused(errNoVoters)},
	kmsg.InitializeShareGroupState:  {0, 0, reading, refused(errBrokersOnly)},
	kmsg.ReadShareGroupState:        {0, 0, reading, refused(errBrokersOnly)},
	kmsg.WriteShareGroupState:       {0, 1, reading, refused(errBrokersOnly)},
	kmsg.DeleteShareGroupState:      {0, 0, reading, refused(errBrokersOnly)},
	kmsg.ReadShareGroupStateSummary: {0, 1, reading, refused(errBrokersOnly)},
	kmsg.StreamsGroupHeartbeat:      {0, 0, reading, refused(errNoStreamsGroups)},
	kmsg.StreamsGroupDescribe:       {0, 0, reading, handled((*request).describeStreamsGroups)},
}

// oldestAnswered goes below the advertised range for the admin requests whose first versions Kafka 4
// dropped, because some clients send those without looking.
func oldestAnswered(key kmsg.Key) int16 {
	switch key {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.DescribeConfigs, kmsg.DescribeLogDirs, kmsg.AlterReplicaLogDirs,
		kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs,
		kmsg.CreateDelegationToken, kmsg.RenewDelegationToken, kmsg.ExpireDelegationToken, kmsg.DescribeDelegationToken:
		return 0
	}
	return apis[key].min
}

// feature is one of Kafka's feature flags, by which clients choose among protocols. Its level is fixed.
type feature struct {
	name          string
	lowest, level int16
}

var features = []feature{
	// Level 1 is group.protocol=consumer.
	{"group.version", 0, 1},
	// Tools show this as the cluster's release. The levels are 3.3-IV3 and 4.3-IV0.
	{"metadata.version", 7, 30},
	// Level 1 is share groups.
	{"share.version", 0, 1},
	// At level 2 a produce adds its partition to the transaction, and each transaction has a new epoch.
	{"transaction.version", 0, 2},
}

// onlyReads says whether a request stores nothing, and so must not bring its namespace into being.
func (c *conn) onlyReads(req kmsg.Request) bool {
	switch req := req.(type) {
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
	return apis[kmsg.Key(req.Key())].needs == reading
}

func (r *request) apiVersions(req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if req.Version > latestAPIVersions {
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
	}
	resp.ApiKeys = r.versions
	resp.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		// Clients that ask in an older version cannot read a range that starts at zero.
		if f.lowest > 0 || req.Version >= 4 {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.lowest, MaxVersion: f.level})
		}
		resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level})
	}
}
