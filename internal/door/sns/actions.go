package sns

import (
	"context"
	"encoding/base64"
	"encoding/xml"
	"maps"
	"slices"
	"strings"
	"sync"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/door/common/awsapi"
)

// call is one request. The handlers are its methods.
type call struct {
	*Server
	ctx      context.Context
	ns       *broker.Namespace
	operator admin.Operator
	baseURL  string
	// user is nil, and region empty, for a request by a link.
	user   *auth.User
	region string
	// roles are the action's, of which the user needs one on the topic or the subscription that it is about.
	roles auth.Role
}

// lockSubscriptions returns the function that unlocks them.
func (c *call) lockSubscriptions() (unlock func()) {
	found, _ := c.editing.LoadOrStore(c.ns.Name(), &sync.Mutex{})
	lock := found.(*sync.Mutex)
	lock.Lock()
	return lock.Unlock
}

// action is a handler and what it needs.
type action struct {
	awsapi.Needs
	// run gives a nil result for an action that answers with nothing.
	run func(*call, *awsapi.Form) (result any, err error)
}

func (a action) creating() action   { a.Creates = true; return a }
func (a action) publishing() action { a.Publishes = true; return a }

var actions = map[string]action{
	// Programs often create and subscribe at each start, only to learn ARNs. So these two ask for Admin
	// themselves, when they would change something.
	"CreateTopic": answers(auth.AnyRole, (*call).createTopic).creating(),
	"Subscribe":   answers(auth.AnyRole, (*call).subscribe),

	"DeleteTopic":         does(auth.Admin, (*call).deleteTopic),
	"ListTopics":          answers(auth.AnyRole, (*call).listTopics),
	"GetTopicAttributes":  answers(auth.AnyRole, (*call).getTopicAttributes),
	"SetTopicAttributes":  does(auth.Admin, (*call).setTopicAttributes),
	"AddPermission":       does(auth.Admin, (*call).addPermission),
	"RemovePermission":    does(auth.Admin, (*call).removePermission),
	"TagResource":         answers(auth.Admin, (*call).tagResource),
	"UntagResource":       answers(auth.Admin, (*call).untagResource),
	"ListTagsForResource": answers(auth.AnyRole, (*call).listTags),

	// The token is what allows it.
	"ConfirmSubscription":       answers(auth.AnyRole, (*call).confirmSubscription),
	"Unsubscribe":               does(auth.Admin, (*call).unsubscribe),
	"ListSubscriptions":         answers(auth.AnyRole, (*call).listSubscriptions),
	"ListSubscriptionsByTopic":  answers(auth.AnyRole, (*call).listSubscriptionsByTopic),
	"GetSubscriptionAttributes": answers(auth.AnyRole, (*call).getSubscriptionAttributes),
	"SetSubscriptionAttributes": does(auth.Admin, (*call).setSubscriptionAttributes),

	"Publish":      answers(auth.Publish, (*call).publish).publishing(),
	"PublishBatch": answers(auth.Publish, (*call).publishBatch).publishing(),
}

func actionNamed(name string) (action, error) {
	act, known := actions[name]
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
	}
	switch {
	case known:
		return act, nil
	case name == "":
		return act, awsapi.MissingAction.Errorf("This is Waybill's SNS endpoint. A request needs the parameter Action.")
	case has("SMS", "PhoneNumber", "OriginationNumbers"):
		return act, invalidAction.Errorf("Waybill does not send SMS, so it has no action %s.", awsapi.Quoted(name))
	case has("Platform", "Endpoint"):
		return act, invalidAction.Errorf("Waybill does not send mobile push notifications, so it has no action %s.", awsapi.Quoted(name))
	}
	return act, awsapi.UnknownAction(name)
}

// Actions lists the door's actions by name.
func Actions() []string { return slices.Sorted(maps.Keys(actions)) }

func answers[In, Out any](roles auth.Role, handle func(*call, *In) (Out, error)) action {
	return action{awsapi.Needs{Roles: roles}, func(c *call, form *awsapi.Form) (any, error) {
		var in In
		if err := form.Decode(&in); err != nil {
			return nil, err
		}
		return handle(c, &in)
	}}
}

func does[In any](roles auth.Role, handle func(*call, *In) error) action {
	return answers(roles, func(c *call, in *In) (any, error) { return nil, handle(c, in) })
}

// attributes are a topic's or a subscription's.
type attributes map[string]string

func (a attributes) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	type entry struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	}
	var list struct {
		Entries []entry `xml:"entry"`
	}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		list.Entries = append(list.Entries, entry{name, a[name]})
	}
	return e.EncodeElement(list, start)
}

type attributesResult struct{ Attributes attributes }

// members is a list in an answer. Its element is there even when it is empty, since clients index it without looking.
type members[T any] struct {
	Items []T `xml:"member"`
}

const pageSize = 100

// page takes a list that is sorted by key, and gives the part that starts at a token.
func page[T any](all []T, token string, key func(T) string) (items []T, nextToken string, _ error) {
	from, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return nil, "", invalid("NextToken")
	}
	start, _ := slices.BinarySearchFunc(all, string(from), func(item T, from string) int { return strings.Compare(key(item), from) })
	if items = all[start:]; len(items) > pageSize {
		return items[:pageSize], base64.RawURLEncoding.EncodeToString([]byte(key(items[pageSize]))), nil
	}
	return items, "", nil
}
