package sns

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/awsapi"
)

const (
	notePrefix  = "sns."
	dedupWindow = 5 * time.Minute
)

var topicName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.fifo)?$`)

// topic is one as SNS sees it. What the engine has a setting for is read from that, and the rest is kept in Notes.
type topic struct{ catalog.Topic }

func (t *topic) fifo() bool { return strings.HasSuffix(t.Name, awsapi.FIFOSuffix) }

func (t *topic) note(name string) string { return t.Notes[notePrefix+name] }

// setNote removes the note if value is empty. Notes must be the topic's own.
func (t *topic) setNote(name, value string) {
	if t.Notes == nil {
		t.Notes = map[string]string{}
	}
	if t.Notes[notePrefix+name] = value; value == "" {
		delete(t.Notes, notePrefix+name)
	}
}

func (c *call) topicARN(name string) string { return awsapi.ARN("sns", c.region, name) }

type topicRef struct {
	TopicARN string `query:"TopicArn" xml:"TopicArn"`
}

func (c *call) topicAt(arn string) (*topic, error) { return c.topicFor(c.roles, arn) }

func (c *call) topicFor(anyOf auth.Role, arn string) (*topic, error) {
	name, ok := awsapi.ResourceIn(arn, "sns")
	if !ok {
		return nil, invalid("TopicArn")
	}
	if err := c.user.Check(anyOf, auth.Topic, name); err != nil {
		return nil, err
	}
	t, err := c.ns.Topics.Settings(name)
	return &topic{t}, err
}

// editTopic's edit must not call the namespace.
func (c *call) editTopic(name string, edit func(*topic) error) (*topic, error) {
	edited, err := c.ns.Topics.PutSettings(c.ctx, name, func(settings *catalog.Topic, exists bool) error {
		if !exists {
			return errs.NotFound("topic", name)
		}
		t := topic{*settings}
		err := edit(&t)
		*settings = t.Topic
		return err
	})
	return &topic{edited}, err
}

type createTopicInput struct {
	Name                 string
	Attributes           attributes
	Tags                 []tag
	DataProtectionPolicy string
}

func (c *call) createTopic(in *createTopicInput) (*topicRef, error) {
	if err := c.user.Check(auth.AnyRole, auth.Topic, in.Name); err != nil {
		return nil, err
	}
	fresh := &topic{catalog.NewTopic(in.Name)}
	fresh.Retention = catalog.Retention{DedupWindow: dedupWindow}
	// A topic that keeps nothing and has no notes is taken for an exchange, and RabbitMQ's policies would reroute its messages.
	fresh.setNote("declared", "true")
	switch {
	case !topicName.MatchString(in.Name) || len(in.Name) > catalog.MaxNameBytes:
		return nil, invalid("Topic Name Reason: It has 1 to %d letters, digits, hyphens and underscores", catalog.MaxNameBytes)
	case fresh.fifo() != strings.EqualFold(in.Attributes["FifoTopic"], "true"):
		return nil, invalid("Topic Name Reason: A FIFO topic needs both a name that ends in .fifo and the attribute FifoTopic set to true")
	case in.DataProtectionPolicy != "":
		return nil, invalid("DataProtectionPolicy Reason: Waybill does not inspect or mask messages")
	}
	if err := cmp.Or(fresh.setAttributes(in.Attributes), fresh.addTags(in.Tags)); err != nil {
		return nil, err
	}
	created := false
	_, err := c.ns.Topics.PutSettings(c.ctx, in.Name, func(t *catalog.Topic, exists bool) error {
		if created = !exists; exists {
			return checkSameTopic(&topic{*t}, fresh, in)
		}
		*t = fresh.Topic
		return c.user.Check(auth.Admin, auth.Topic, in.Name)
	})
	if err == nil && created {
		c.warnOfIdleAttributes(in.Name, in.Attributes)
	}
	return &topicRef{c.topicARN(in.Name)}, err
}

func checkSameTopic(existing, wanted *topic, in *createTopicInput) error {
	for name := range in.Attributes {
		if get := topicAttributes[name].get; get(existing) != get(wanted) {
			return invalid("Attributes Reason: Topic already exists with different attributes")
		}
	}
	if len(in.Tags) > 0 && !maps.Equal(existing.tags(), wanted.tags()) {
		return invalid("Tags Reason: Topic already exists with different tags")
	}
	return nil
}

// deleteTopic takes the endpoints' subscriptions first, so that repeating it after a failure finds the rest.
func (c *call) deleteTopic(in *topicRef) error {
	defer c.lockSubscriptions()()
	t, err := c.topicAt(in.TopicARN)
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	all, err := c.subscriptionsTo(t.Name)
	for _, s := range all {
		if err == nil && s.pushed() {
			err = c.remove(s)
		}
	}
	if err != nil {
		return err
	}
	return c.operator.DeleteTopic(c.ctx, t.Name, false, nil)
}

type listTopicsResult struct {
	Topics    members[topicRef]
	NextToken string `xml:",omitempty"`
}

func (c *call) listTopics(in *struct{ NextToken string }) (result listTopicsResult, _ error) {
	all, err := c.ns.Topics.List()
	if err != nil {
		return result, err
	}
	// The server's own topics would be in the way of a script that deletes all it finds.
	all = lists.Filter(all, func(t catalog.Topic) bool { return !c.ns.Reserves(t.Name) && c.user.Knows(auth.Topic, t.Name) })
	all, result.NextToken, err = page(all, in.NextToken, func(t catalog.Topic) string { return t.Name })
	result.Topics.Items = lists.Map(all, func(t catalog.Topic) topicRef { return topicRef{c.topicARN(t.Name)} })
	return result, err
}
