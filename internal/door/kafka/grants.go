package kafka

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
)

// asTopicRefusal keeps a topic's own code where the answer's other codes are a group's or a transaction's.
func asTopicRefusal(err error) error {
	if err == nil {
		return nil
	}
	return refuse(kerr.TopicAuthorizationFailed, "%v", err)
}

// topicFor finds a topic on which the user has one of the roles. A name is refused whether or not it
// exists, and the refusal of an id does not give its name.
func (r *request) topicFor(ref topicRef, anyOf auth.Role) (catalog.Topic, error) {
	byName := ref.id == [16]byte{}
	if byName && !r.user.May(anyOf, auth.Topic, ref.name) {
		return catalog.Topic{}, asTopicRefusal(r.user.Check(anyOf, auth.Topic, ref.name))
	}
	topic, err := r.storedTopic(ref)
	if !byName && (err == nil && !r.user.May(anyOf, auth.Topic, topic.Name) || !r.user.MaySome(anyOf, auth.Topic)) {
		return catalog.Topic{}, asTopicRefusal(r.user.Refusal(anyOf, "the topic"))
	}
	return topic, err
}

func (r *request) checkTopics(anyOf auth.Role, names []string) error {
	for _, name := range names {
		if err := r.user.Check(anyOf, auth.Topic, name); err != nil {
			return asTopicRefusal(err)
		}
	}
	return nil
}

// checkPattern lets the server match only a regular expression whose every match the user may consume,
// because a group's assignment names what it matched.
func (r *request) checkPattern(pattern string) error {
	if pattern == "" || r.user.Can(auth.Consume) {
		return nil
	}
	var prefix string
	if len(pattern) <= maxIDPatternBytes {
		if compiled, err := regexp.Compile(strings.TrimPrefix(pattern, "^")); err == nil {
			prefix, _ = compiled.LiteralPrefix()
		}
	}
	if r.user.MayEvery(auth.Consume, auth.Topic, prefix) {
		return nil
	}
	return asTopicRefusal(r.user.Refusal(auth.Consume, "every topic that starts as the regular expression does"))
}

// checkShareGroup takes a grant of either kind: a share group is a group to Kafka, and a subscription here.
func (r *request) checkShareGroup(anyOf auth.Role, name string) error {
	if r.user.May(anyOf, auth.Subscription, name) {
		return nil
	}
	return r.user.Check(anyOf, auth.Group, name)
}

// checkAnyGroup is for a call that takes groups of all types.
func (r *request) checkAnyGroup(anyOf auth.Role, name string) error {
	err := r.user.Check(anyOf, auth.Group, name)
	if err != nil && r.isShareGroup(name) {
		return r.checkShareGroup(anyOf, name)
	}
	return err
}

// checkShareFetch asks one whose grant is on the group for each of its topics too, as Kafka does. A fetch
// gives records of them all, whichever the member named.
func (r *request) checkShareFetch(name string) error {
	if r.user.May(auth.Consume, auth.Subscription, name) {
		return nil
	}
	s, err := r.ns.Subscriptions.Get(name)
	for _, b := range s.Bindings {
		if !r.user.May(auth.Consume, auth.Topic, b.Topic) {
			err = cmp.Or(err, asTopicRefusal(r.user.Refusal(auth.Consume, "each of the share group's topics")))
		}
	}
	return err
}

func (r *request) knownTopics() ([]catalog.Topic, error) {
	all, err := r.ns.Topics.List()
	return scope.Only(r.user, auth.AnyRole, auth.Topic, all, func(t catalog.Topic) string { return t.Name }), err
}
