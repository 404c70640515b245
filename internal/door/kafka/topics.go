package kafka

import (
	"cmp"
	"errors"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// checkTopicName is for topics made here. One made through another door works under any name.
func checkTopicName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return refuse(kerr.InvalidTopicException, "a topic's name is 1 to 249 letters, digits, '.', '_' and '-'")
	}
	return nil
}

// namedTopic tells a name that no topic has from one that none made here could have.
func (r *request) namedTopic(name string) (catalog.Topic, error) {
	topic, err := r.topic(topicRef{name: name})
	if errors.Is(err, errs.ErrNotFound) {
		err = cmp.Or(checkTopicName(name), err)
	}
	return topic, err
}

// topicNames is in order.
func (r *request) topicNames() ([]string, error) {
	topics, err := r.knownTopics()
	return lists.Map(topics, func(t catalog.Topic) string { return t.Name }), err
}

var errNamedTwice = refuse(kerr.InvalidRequest, "the request names this more than once")

var errOnlyValidated = errors.New("only validated")

// putTopic is the catalog's Put for an admin. With validateOnly it returns what edit made, unsaved.
func (r *request) putTopic(name string, validateOnly bool, edit func(t *catalog.Topic, exists bool) error) (catalog.Topic, error) {
	if err := r.user.Check(auth.Admin, auth.Topic, name); err != nil {
		return catalog.Topic{}, err
	}
	var edited catalog.Topic
	saved, err := r.ns.Topics.PutSettings(r.working, name, func(t *catalog.Topic, exists bool) error {
		was := *t
		if err := edit(t, exists); err != nil || !validateOnly {
			return err
		}
		edited = *t
		return cmp.Or(t.Preflight(was, exists), errOnlyValidated)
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
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	repeated := repeats(req.Topics, name)
	for i, asked := range distinct(req.Topics, name) {
		out := kmsg.NewCreateTopicsResponseTopic()
		topic, err := catalog.Topic{}, error(kerr.PolicyViolation)
		if repeated[asked.Topic] {
			err = errNamedTwice
		} else if i < maxTopics {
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
	if err := checkTopicName(asked.Topic); err != nil {
		return catalog.Topic{}, err
	}
	return r.putTopic(asked.Topic, validateOnly, func(t *catalog.Topic, exists bool) (err error) {
		if exists {
			return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", asked.Topic)
		}
		t.Notes = admin.MadeBy(client.Kafka, t.Notes)
		changes := lists.Map(asked.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) configChange {
			return configChange{Name: c.Name, Value: c.Value}
		})
		if err = r.applyTopicConfigs(t, changes); err == nil {
			t.Partitions, err = r.partitionsAskedFor(asked)
		}
		return err
	})
}

// partitionsAskedFor only counts an assignment. Like a replication factor, the brokers in it have no effect.
func (r *request) partitionsAskedFor(asked kmsg.CreateTopicsRequestTopic) (int, error) {
	const unset = -1
	count := int(asked.NumPartitions)
	switch {
	case asked.ReplicationFactor == 0 || asked.ReplicationFactor < unset:
		return 0, refuse(kerr.InvalidReplicationFactor, "a replication factor is positive, or -1 for the default")
	case len(asked.ReplicaAssignment) > 0:
		count = len(asked.ReplicaAssignment)
	case count == unset:
		count = r.cfg.DefaultPartitions
	}
	return count, checkPartitions(count)
}

func checkPartitions(count int) error {
	if count < 1 || count > catalog.MaxPartitions {
		return refuse(kerr.InvalidPartitions, "a topic has 1 to %d partitions", catalog.MaxPartitions)
	}
	return nil
}

func (r *request) createPartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	repeated := repeats(req.Topics, name)
	for _, asked := range distinct(req.Topics, name) {
		err := errNamedTwice
		if !repeated[asked.Topic] {
			err = r.changeTopic(asked.Topic, req.ValidateOnly, func(t *catalog.Topic) error { return grow(t, int(asked.Count)) })
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
		resp.Topics = append(resp.Topics, out)
	}
}

func grow(t *catalog.Topic, count int) error {
	if count <= t.Partitions {
		return refuse(kerr.InvalidPartitions, "topic %q already has %d partitions, and can only gain more", t.Name, t.Partitions)
	}
	t.Partitions = count
	return checkPartitions(count)
}

// deleteTopics finds every topic before it deletes any, to refuse one that is named both ways.
func (r *request) deleteTopics(req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	asked := slices.Clone(req.Topics)
	for _, name := range req.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(t kmsg.DeleteTopicsRequestTopic) topicRef { return topicRef{text(t.Topic), t.TopicID} }
	repeated := repeats(asked, ref)
	type deletion struct {
		kmsg.DeleteTopicsResponseTopic
		err error
	}
	var deletions []deletion
	found := map[[16]byte]int{}
	for _, t := range distinct(asked, ref) {
		d := deletion{kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}, nil}
		var topic catalog.Topic
		if t.Topic == nil && t.TopicID == [16]byte{} {
			d.err = refuse(kerr.InvalidRequest, "a topic needs a name or an id")
		} else if repeated[ref(t)] {
			d.err = errNamedTwice
		} else {
			topic, d.err = r.topicFor(ref(t), auth.Admin)
		}
		if earlier, again := found[topic.UID]; again {
			deletions[earlier].err = errNamedTwice
			continue
		}
		if d.err == nil {
			d.Topic, d.TopicID, found[topic.UID] = &topic.Name, topic.UID, len(deletions)
		}
		deletions = append(deletions, d)
	}
	for _, d := range deletions {
		if d.err == nil {
			d.err = r.ns.admin.DeleteTopic(r.working, *d.Topic, false, nil)
		}
		d.ErrorCode, d.ErrorMessage = topicCodes.explain(d.err)
		resp.Topics = append(resp.Topics, d.DeleteTopicsResponseTopic)
	}
}
