package kafka

import (
	"errors"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// checkTopicName is for topics made here. One made through another door works under any name.
func checkTopicName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return refuse(kerr.InvalidTopicException, "a topic's name is 1 to 249 letters, digits, '.', '_' and '-'")
	}
	return nil
}

var errOnlyValidated = errors.New("only validated")

// putTopic is the catalog's Put for an admin. With validateOnly it returns what edit made, unsaved.
func (r *request) putTopic(name string, validateOnly bool, edit func(t *catalog.Topic, exists bool) error) (catalog.Topic, error) {
	if err := r.user.Require(auth.Admin); err != nil {
		return catalog.Topic{}, err
	}
	var edited catalog.Topic
	saved, err := r.ns.Topics.PutSettings(r.working, name, func(t *catalog.Topic, exists bool) error {
		if err := edit(t, exists); err != nil || !validateOnly {
			return err
		}
		edited = *t
		return errOnlyValidated
	})
	if errors.Is(err, errOnlyValidated) {
		return edited, nil
	}
	return saved, err
}

func (r *request) changeTopic(name string, validateOnly bool, edit func(*catalog.Topic) error) error {
	_, err := r.putTopic(name, validateOnly, func(t *catalog.Topic, exists bool) error {
		if !exists {
			return refuse(kerr.UnknownTopicOrPartition, "topic %q does not exist", name)
		}
		return edit(t)
	})
	return err
}

func (r *request) createTopics(req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	const maxTopics = 10_000
	for i, asked := range req.Topics {
		out := kmsg.NewCreateTopicsResponseTopic()
		topic, err := catalog.Topic{}, error(kerr.PolicyViolation)
		if i < maxTopics {
			topic, err = r.createTopic(asked, req.ValidateOnly)
		}
		out.Topic = asked.Topic
		if out.ErrorCode, out.ErrorMessage = topicCodes.explain(err); err == nil {
			out.TopicID, out.NumPartitions, out.ReplicationFactor = topic.UID, int32(topic.Partitions), 1
			for _, c := range describeTopicConfigs(&topic) {
				out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
}

func (r *request) createTopic(asked kmsg.CreateTopicsRequestTopic, validateOnly bool) (catalog.Topic, error) {
	const unset = -1
	if err := checkTopicName(asked.Topic); err != nil {
		return catalog.Topic{}, err
	}
	return r.putTopic(asked.Topic, validateOnly, func(t *catalog.Topic, exists bool) error {
		t.Partitions = int(asked.NumPartitions)
		switch {
		case exists:
			return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", asked.Topic)
		case asked.ReplicationFactor == 0 || asked.ReplicationFactor < unset:
			return refuse(kerr.InvalidReplicationFactor, "a replication factor is positive, or -1 for the default")
		case len(asked.ReplicaAssignment) > 0:
			t.Partitions = len(asked.ReplicaAssignment)
		case asked.NumPartitions == unset:
			t.Partitions = r.cfg.DefaultPartitions
		}
		if err := checkPartitions(t.Partitions); err != nil {
			return err
		}
		changes := lists.Map(asked.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) configChange {
			return configChange{Name: c.Name, Value: c.Value}
		})
		return applyConfigs(t, changes)
	})
}

func checkPartitions(count int) error {
	if count < 1 || count > catalog.MaxPartitions {
		return refuse(kerr.InvalidPartitions, "a topic has 1 to %d partitions", catalog.MaxPartitions)
	}
	return nil
}

func (r *request) createPartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	for _, asked := range req.Topics {
		out := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		out.ErrorCode, out.ErrorMessage = topicCodes.explain(r.changeTopic(asked.Topic, req.ValidateOnly, func(t *catalog.Topic) error {
			if int(asked.Count) <= t.Partitions {
				return refuse(kerr.InvalidPartitions, "topic %q already has %d partitions, and can only gain more", t.Name, t.Partitions)
			}
			t.Partitions = int(asked.Count)
			return checkPartitions(t.Partitions)
		}))
		resp.Topics = append(resp.Topics, out)
	}
}

func (r *request) deleteTopics(req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	asked := slices.Clone(req.Topics)
	for _, name := range req.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	for _, t := range asked {
		out := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		target := r.openLog(topicRef{text(t.Topic), t.TopicID}, auth.Admin)
		if target.err == nil {
			out.Topic, out.TopicID = new(target.Name), target.UID
			target.err = r.ns.admin.DeleteTopic(r.working, target.Name, false, nil)
		}
		out.ErrorCode, out.ErrorMessage = topicCodes.explain(target.err)
		resp.Topics = append(resp.Topics, out)
	}
}
