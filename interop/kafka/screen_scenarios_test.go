package kafka

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	wire "waybill/internal/door/kafka/kafkatest"
)

// These scenarios are what admin tools ask for their first screen.

func apiTable(s *scene) {
	resp := wire.Do[*kmsg.ApiVersionsResponse](s.conn, &kmsg.ApiVersionsRequest{Version: 4, ClientSoftwareName: "test", ClientSoftwareVersion: "1"})
	ranges := map[int16]string{}
	for _, api := range resp.ApiKeys {
		ranges[api.ApiKey] = fmt.Sprint(api.MinVersion, " to ", api.MaxVersion)
	}
	for key := range int16(kmsg.MaxKey + 1) {
		s.see(kmsg.NameForKey(key), ranges[key])
	}
	s.see("franz-go takes it for", kversion.FromApiVersionsResponse(resp).VersionGuess())
	levels := map[string]int16{}
	for _, f := range resp.FinalizedFeatures {
		levels[f.Name] = f.MaxVersionLevel
	}
	for _, name := range []string{"metadata.version", "group.version", "share.version", "transaction.version"} {
		s.see(name, levels[name])
	}
}

func logDirs(s *scene) {
	s.createTopic(3)
	s.write("a", "b")
	s.write("a longer one")
	s.seeProduce("in another partition", wire.Produce(s.name, 2, wire.Batch(nil, "c")))
	type topic = kmsg.DescribeLogDirsRequestTopic
	describe := func(what string, topics []topic) {
		resp := wire.Do[*kmsg.DescribeLogDirsResponse](s.conn, &kmsg.DescribeLogDirsRequest{Version: 5, Topics: topics})
		dir := resp.Dirs[0]
		var partitions []kmsg.DescribeLogDirsResponseDirTopicPartition
		for _, t := range dir.Topics {
			if t.Topic == s.name || topics != nil {
				partitions = append(partitions, t.Partitions...)
			}
		}
		s.see(what, wire.Code(resp.ErrorCode), len(resp.Dirs), wire.Code(dir.ErrorCode), dir.IsCordoned, dir.UsableBytes > 0 && dir.TotalBytes >= dir.UsableBytes)
		seeSorted(s, what, partitions, func(p kmsg.DescribeLogDirsResponseDirTopicPartition) []any {
			return []any{p.Partition, p.Size, p.OffsetLag, p.IsFuture}
		})
	}
	describe("all", nil)
	describe("none", []topic{})
	describe("some", []topic{{Topic: s.name, Partitions: []int32{2, 2, 7}}, {Topic: "absent", Partitions: []int32{0}}})
}

func topicPages(s *scene) {
	s.createTopic(3)
	second := s.name + "-2"
	_, err := s.admin.CreateTopic(s.ctx, 2, 1, nil, second)
	s.check(err)
	s.until("the second topic is known", func() bool { return s.lookUp(second, false).ErrorCode == 0 })
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	page := func(what string, limit int32, from *cursor, names ...string) {
		req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: from}
		for _, name := range names {
			req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		resp := wire.Do[*kmsg.DescribeTopicPartitionsResponse](s.conn, req)
		var shown []string
		for _, t := range resp.Topics {
			shown = append(shown, fmt.Sprint(*t.Topic, " ", wire.Code(t.ErrorCode)))
			for _, p := range t.Partitions {
				p.LeaderEpoch = 0
				shown = append(shown, fmt.Sprint(p, p.EligibleLeaderReplicas == nil, t.AuthorizedOperations))
			}
		}
		s.see(what, shown, "next", resp.NextCursor)
	}
	page("whole", 2000, nil, second, "absent", s.name, "a b", second)
	for _, limit := range []int32{0, 2, 3, 4, 5} {
		page(fmt.Sprint("limit ", limit), limit, nil, second, s.name)
	}
	page("from the middle", 2, &cursor{Topic: s.name, Partition: 2}, second, s.name)
	page("from the second", 9, &cursor{Topic: second}, second, s.name)
	page("from past the end", 9, &cursor{Topic: s.name, Partition: 3}, second, s.name)
	page("all topics, from the middle", 3, &cursor{Topic: s.name, Partition: 1})
	page("from a topic that is not asked for", 9, &cursor{Topic: second}, s.name)
	page("from a negative partition", 9, &cursor{Topic: s.name, Partition: -1}, s.name)
}

func clusterScreen(s *scene) {
	s.createTopic(1)
	for _, topic := range []string{"__cluster_metadata", s.name} {
		resp := wire.Do[*kmsg.DescribeQuorumResponse](s.conn, &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: topic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}})
		p := resp.Topics[0].Partitions[0]
		s.see("quorum of "+topic, wire.Code(resp.ErrorCode), wire.Code(p.ErrorCode), p.LeaderID, len(p.CurrentVoters), len(p.Observers), len(resp.Nodes))
	}

	list := func(version int16, kinds ...int8) {
		resp := wire.Do[*kmsg.ListConfigResourcesResponse](s.conn, &kmsg.ListConfigResourcesRequest{Version: version, ResourceTypes: kinds})
		has := func(kind int8, name string) bool {
			return slices.ContainsFunc(resp.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool { return r.Type == kind && r.Name == name })
		}
		s.see(fmt.Sprint("resources ", version, kinds), wire.Code(resp.ErrorCode), len(resp.ConfigResources) > 0, has(2, s.name), has(4, "1"))
	}
	list(0)
	list(1)
	for _, kind := range []int8{2, 3, 4, 16} {
		list(1, kind)
	}

	configs, err := s.admin.DescribeBrokerConfigs(s.ctx, 1)
	s.check(err)
	values := map[string]string{}
	for _, c := range configs[0].Configs {
		values[c.Key] = c.MaybeValue()
	}
	s.see("advertised.listeners", values["advertised.listeners"] == "PLAINTEXT://"+s.address)
	for _, name := range []string{
		"auto.create.topics.enable", "broker.id", "default.replication.factor", "delete.topic.enable", "log.cleanup.policy",
		"log.message.timestamp.type", "log.retention.bytes", "min.insync.replicas", "node.id", "num.partitions", "transaction.max.timeout.ms",
	} {
		s.see(name, values[name])
	}
}

func withoutSecurity(s *scene) {
	const anything, topic, literal, read, allow = 1, 2, 3, 3, 3
	acls := wire.Do[*kmsg.DescribeACLsResponse](s.conn, &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: anything, ResourcePatternType: anything, Operation: anything, PermissionType: anything,
	})
	s.see("describe ACLs", wire.Code(acls.ErrorCode), len(acls.Resources))
	s.see("create an ACL", wire.Code(wire.Do[*kmsg.CreateACLsResponse](s.conn, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{
		{ResourceType: topic, ResourceName: s.name, ResourcePatternType: literal, Principal: "User:ann", Host: "*", Operation: read, PermissionType: allow},
	}}).Results[0].ErrorCode))
	s.see("delete ACLs", wire.Code(wire.Do[*kmsg.DeleteACLsResponse](s.conn, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{
		{ResourceType: anything, ResourcePatternType: anything, Operation: anything, PermissionType: anything},
	}}).Results[0].ErrorCode))

	quotas := wire.Do[*kmsg.DescribeClientQuotasResponse](s.conn, &kmsg.DescribeClientQuotasRequest{Version: 1})
	s.see("quotas", wire.Code(quotas.ErrorCode), len(quotas.Entries), quotas.Entries == nil)
	for _, users := range [][]kmsg.DescribeUserSCRAMCredentialsRequestUser{nil, {{Name: "ann"}}, {{Name: "ann"}, {Name: "bob"}, {Name: "ann"}}} {
		resp := wire.Do[*kmsg.DescribeUserSCRAMCredentialsResponse](s.conn, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: users})
		seeSorted(s, "SCRAM users "+wire.Code(resp.ErrorCode), resp.Results, func(r kmsg.DescribeUserSCRAMCredentialsResponseResult) []any {
			return []any{r.User, wire.Code(r.ErrorCode)}
		})
	}
	s.see("describe tokens", wire.Code(wire.Do[*kmsg.DescribeDelegationTokenResponse](s.conn, &kmsg.DescribeDelegationTokenRequest{Version: 3}).ErrorCode))
	s.see("create a token", wire.Code(wire.Do[*kmsg.CreateDelegationTokenResponse](s.conn, &kmsg.CreateDelegationTokenRequest{Version: 2}).ErrorCode))
}

func replicasStayPut(s *scene) {
	s.createTopic(1)
	elected := wire.Do[*kmsg.ElectLeadersResponse](s.conn, &kmsg.ElectLeadersRequest{
		Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: s.name, Partitions: []int32{0, 1}}},
	})
	seeSorted(s, "elect", elected.Topics[0].Partitions, func(p kmsg.ElectLeadersResponseTopicPartition) []any {
		return []any{p.Partition, wire.Code(p.ErrorCode)}
	})
	for _, p := range []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{}, {Replicas: []int32{1}}, {Replicas: []int32{2}}, {Partition: 1, Replicas: []int32{1}}} {
		req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
		req.Version, req.Topics = 1, []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: s.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{p}}}
		s.see(fmt.Sprint("reassign ", p.Partition, p.Replicas), wire.Code(wire.Do[*kmsg.AlterPartitionAssignmentsResponse](s.conn, req).Topics[0].Partitions[0].ErrorCode))
	}
	moved := wire.Do[*kmsg.AlterReplicaLogDirsResponse](s.conn, &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: "/no/such/dir", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: s.name, Partitions: []int32{0}}}},
	}})
	s.see("move to another directory", wire.Code(moved.Topics[0].Partitions[0].ErrorCode))
	update := &kmsg.UpdateFeaturesRequest{Version: 2, TimeoutMillis: 60_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "metadata.version", MaxVersionLevel: 999, UpgradeType: 1},
	}}
	s.see("raise a feature", wire.Code(wire.Do[*kmsg.UpdateFeaturesResponse](s.conn, update).ErrorCode))
}
