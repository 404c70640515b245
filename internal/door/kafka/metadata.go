package kafka

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/observe/alert"
)

const (
	// A client asks again for the topics that one request did not get to make.
	maxAutoCreations   = 100
	firstNullTopicName = 12
)

func (r *request) metadata(req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	resp.Brokers = r.nodes()
	leader, epoch := resp.Brokers[0].NodeID, r.ns.Logs.Epoch()
	resp.ClusterID, resp.ControllerID = new(r.clusterID()), leader
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = r.authorizedOperations(kmsg.ACLResourceTypeCluster, "")
	}
	add := func(t catalog.Topic, err error) {
		out := describeTopic(t, leader, epoch, err)
		if req.IncludeTopicAuthorizedOperations {
			out.AuthorizedOperations = r.authorizedOperations(kmsg.ACLResourceTypeTopic, t.Name)
		}
		if t.Name == "" && errors.Is(err, kerr.UnknownTopicID) && req.Version >= firstNullTopicName {
			out.Topic = nil
		}
		resp.Topics = append(resp.Topics, out)
	}

	if req.Topics == nil || (req.Version == 0 && len(req.Topics) == 0) {
		topics, err := r.knownTopics()
		// The answer has no room for this error, and an empty list would say that the topics are gone.
		r.abandon = err
		for _, t := range topics {
			add(t, nil)
		}
		return
	}

	mayCreate := r.mayAutoCreate(req)
	creations := 0
	for _, asked := range distinct(req.Topics, func(t kmsg.MetadataRequestTopic) topicRef { return topicRef{text(t.Topic), t.TopicID} }) {
		ref := topicRef{text(asked.Topic), asked.TopicID}
		topic, err := r.topic(ref)
		if errors.Is(err, errs.ErrNotFound) {
			err = cmp.Or(checkTopicName(ref.name), err)
		}
		if mayCreate && r.user.May(auth.Admin, auth.Topic, ref.name) && errors.Is(err, errs.ErrNotFound) {
			if err = kerr.LeaderNotAvailable; creations < maxAutoCreations {
				creations++
				topic, err = r.autoCreate(ref.name)
			}
		}
		if err != nil {
			topic = catalog.Topic{Name: ref.name, UID: ref.id}
		}
		add(topic, err)
	}
}

func (c *conn) mayAutoCreate(req *kmsg.MetadataRequest) bool {
	return len(req.Topics) > 0 && (req.Version < 4 || req.AllowAutoTopicCreation) && !c.cfg.NoAutoCreate && c.user.MaySome(auth.Admin, auth.Topic)
}

func (r *request) autoCreate(name string) (catalog.Topic, error) {
	return r.ns.Topics.PutSettings(r.working, name, func(t *catalog.Topic, exists bool) error {
		if !exists {
			t.Partitions, t.Notes = r.cfg.DefaultPartitions, admin.MadeBy(client.Kafka, t.Notes)
		}
		return nil
	})
}

func describeTopic(t catalog.Topic, leader, epoch int32, err error) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.ErrorCode, out.Topic, out.TopicID, out.IsInternal = topicCodes.of(err), new(t.Name), t.UID, t.Name == alert.Topic
	replicas := []int32{leader}
	for p := range int32(t.Partitions) {
		out.Partitions = append(out.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: p, Leader: leader, LeaderEpoch: epoch, Replicas: replicas, ISR: replicas,
		})
	}
	return out
}

func (r *request) findCoordinator(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1}
	if found.ErrorCode, found.ErrorMessage = groupCodes.explain(r.checkCoordinatorType(req.CoordinatorType)); found.ErrorCode == 0 {
		self := r.self()
		found.NodeID, found.Host, found.Port = self.NodeID, self.Host, self.Port
	}
	resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
	resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
	for _, found.Key = range distinct(req.CoordinatorKeys, itself) {
		resp.Coordinators = append(resp.Coordinators, found)
	}
}

func (r *request) checkCoordinatorType(kind int8) error {
	const group, transaction = 0, 1
	if kind != group && kind != transaction {
		return refuse(kerr.InvalidRequest, "only groups and transactions have coordinators here")
	}
	return nil
}
