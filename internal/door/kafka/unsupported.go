package kafka

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
)

// The requests in this file ask for what Waybill does not have. Each changes nothing, and says why.

var (
	errNoQuotas        = refuse(kerr.InvalidRequest, "Waybill has no client quotas to alter: set the namespace's with 'waybill namespace update'")
	errFixedFeatures   = refuse(kerr.InvalidUpdateVersion, "Waybill's feature levels cannot be changed")
	errNoRegistrations = refuse(kerr.InvalidRequest, "a Waybill node is not registered: it leaves the cluster when it stops")
	errNoVoters        = refuse(kerr.UnsupportedVersion, "Waybill has no controller quorum to change")
	errBrokersOnly     = refuse(kerr.ClusterAuthorizationFailed, "only Kafka's brokers send this request")
	errNoStreamsGroups = refuse(kerr.UnsupportedVersion, "Waybill has no streams groups: use group.protocol=classic")
	errFixedACLs       = refuse(kerr.SecurityDisabled, "Waybill's ACLs cannot be changed: they follow from the roles and grants that 'waybill user' gives")
	errFixedUsers      = refuse(kerr.InvalidRequest, "Waybill's users cannot be changed here: use 'waybill user'")
)

// refused answers any request of a kind with one error.
func refused(err error) starter {
	return handled(func(_ *request, req kmsg.Request, resp kmsg.Response) { fillWithError(req, resp, err) })
}

// fillWithError puts the error in the response itself, or if that has no room for one, in an entry
// for each of the request's.
func fillWithError(req kmsg.Request, resp kmsg.Response, err error) {
	code, message := topicCodes.explain(err)
	set := func(answer reflect.Value) bool {
		if field := answer.FieldByName("ErrorMessage"); field.IsValid() {
			field.Set(reflect.ValueOf(message))
		}
		field := answer.FieldByName("ErrorCode")
		if field.IsValid() {
			field.SetInt(int64(code))
		}
		return field.IsValid()
	}
	if answer := reflect.ValueOf(resp).Elem(); !set(answer) {
		echo(reflect.ValueOf(req).Elem(), answer, set)
	}
}

// echo gives an answer the fields and lists that it shares by name with its request, which is how a
// client matches their entries. It calls each with every entry that it makes.
func echo(asked, answer reflect.Value, each func(reflect.Value) bool) {
	for i := range answer.NumField() {
		from, to := asked.FieldByName(answer.Type().Field(i).Name), answer.Field(i)
		switch {
		case !from.IsValid() || to.Type() == reflect.TypeFor[kmsg.Tags]():
		case from.Type() == to.Type():
			to.Set(from)
		case from.Kind() == reflect.Slice && to.Kind() == reflect.Slice:
			to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
			for j := range from.Len() {
				echo(from.Index(j), to.Index(j), each)
				each(to.Index(j))
			}
		}
	}
}

// refuseTokens has the two errors of a Kafka without delegation tokens, as its answer has no message.
func (r *request) refuseTokens(req kmsg.Request, resp kmsg.Response) {
	err := kerr.DelegationTokenAuthDisabled
	if r.cfg.Users.Open() {
		err = kerr.DelegationTokenRequestNotAllowed
	}
	fillWithError(req, resp, err)
}

func (r *request) createACLs(req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	code, message := topicCodes.explain(errFixedACLs)
	for range req.Creations {
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
}

func (r *request) deleteACLs(req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	code, message := topicCodes.explain(errFixedACLs)
	for range req.Filters {
		resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
}

func (r *request) alterSCRAMUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	var names []string
	for _, deletion := range req.Deletions {
		names = append(names, deletion.Name)
	}
	for _, upsertion := range req.Upsertions {
		names = append(names, upsertion.Name)
	}
	code, message := topicCodes.explain(errFixedUsers)
	for _, name := range distinct(names, itself) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: code, ErrorMessage: message})
	}
}

func (r *request) describeStreamsGroups(req *kmsg.StreamsGroupDescribeRequest, resp *kmsg.StreamsGroupDescribeResponse) {
	out := kmsg.NewStreamsGroupDescribeResponseGroup()
	out.ErrorCode, out.ErrorMessage = groupCodes.explain(refuse(kerr.GroupIDNotFound, "Waybill has no streams groups"))
	for _, out.Group = range distinct(req.Groups, itself) {
		resp.Groups = append(resp.Groups, out)
	}
}

// refusePartition gives err, unless there is something wrong with the partition or the user.
func (l *topicLog) refusePartition(index int32, err error) (int16, *string) {
	if _, problem := l.partition(index, noEpoch); problem != nil {
		err = problem
	}
	return topicCodes.explain(err)
}

// electLeaders lists nothing when it is asked about all partitions, as Kafka does for those that are led well.
func (r *request) electLeaders(req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.Admin)
		answer := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			code, _ := target.refusePartition(p, kerr.ElectionNotNeeded)
			answer.Partitions = append(answer.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: p, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

func (r *request) alterPartitionAssignments(req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	self := r.self().NodeID
	immovable := refuse(kerr.InvalidReplicaAssignment, "a partition's one replica is on node %d", self)
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.Admin)
		answer := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			err := immovable
			if p.Replicas == nil {
				err = kerr.NoReassignmentInProgress
			} else if len(p.Replicas) == 1 && p.Replicas[0] == self {
				err = nil
			}
			out := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			out.ErrorCode, out.ErrorMessage = target.refusePartition(p.Partition, err)
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

func (r *request) alterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest, resp *kmsg.AlterReplicaLogDirsResponse) {
	for _, dir := range req.Dirs {
		var err error
		if dir.Dir != r.logDir() {
			err = kerr.LogDirNotFound
		}
		for _, t := range dir.Topics {
			target := r.openLog(topicRef{name: t.Topic}, auth.Admin)
			answer := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				code, _ := target.refusePartition(p, err)
				answer.Partitions = append(answer.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: p, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, answer)
		}
	}
}
