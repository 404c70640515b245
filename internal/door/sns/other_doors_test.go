package sns_test

import (
	"encoding/json"
	"sync"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/sns/snstest"
)

func TestADeadLetterKeepsItsEnvelopeHoweverItsQueueGoes(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	deleteAt := func(path string) func(queue, dead string) {
		return func(queue, _ string) { f.OK(f.api.Do(t.Context(), "DELETE", path+queue, nil, nil)) }
	}
	ns, err := f.server.Directory.Namespace(t.Context(), broker.DefaultNamespace)
	f.OK(err)
	expire := func(queue, _ string) {
		_, err := ns.Subscriptions.PutSettings(t.Context(), queue, func(s *catalog.Subscription, _ bool) error { s.IdleExpiry = time.Millisecond; return nil })
		f.OK(err)
		for {
			changed := ns.Changed()
			if _, err := ns.Subscriptions.Settings(queue); err != nil {
				return
			}
			<-changed
		}
	}
	deleteDuringAnEdit := func(queue, dead string) {
		remove := sync.OnceFunc(func() { deleteAt("/v1/subscriptions/")(queue, dead) })
		_, err := ns.Subscriptions.PutSettings(t.Context(), dead, func(*catalog.Subscription, bool) error { remove(); return nil })
		f.OK(err)
	}
	for _, remove := range []func(queue, dead string){deleteAt("/v1/subscriptions/"), deleteAt("/api/queues/default/"), expire, deleteDuringAnEdit} {
		topic, dead := f.Topic(), f.Queue()
		q := f.Queue(dead.AfterOneReceive())
		topic.Subscribe(q)
		topic.Publish("poison")
		q.Release(q.Take(1)[0])
		dead.Release(dead.Take(1)[0])
		remove(q.Name, dead.Name)
		f.Envelope(dead.Take(1)[0], "poison")

		q = f.QueueNamed(q.Name, dead.AfterOneReceive())
		f.do("PATCH", "subscriptions/"+q.Name, object{"bindings": []object{{"topic": topic.Name()}}})
		topic.Publish("of a later queue, by an ordinary binding")
		q.Release(q.Take(1)[0])
		dead.Want("of a later queue, by an ordinary binding")
	}
}

func TestADeadLetterQueueThatTakesTheTopicKeepsItsOwnForm(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q, dead := f.Topic(), f.Queue(), f.Queue()
	topic.Subscribe(dead, snstest.Raw)
	topic.Subscribe(q, dead.AsDeadLetterQueue())
	f.SQS("DeleteQueue", object{"QueueUrl": q.URL})
	topic.Publish("raw")
	dead.Want("raw")
}

func TestAnEventThatPassesThroughTheTopicIsWrapped(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q := f.Topic(), f.Queue()
	f.do("PUT", "topics/source", object{})
	f.do("PUT", "topics/between", object{"bindings": []object{{"topic": "source"}}})
	f.do("PUT", "topics/apart", object{})
	f.do("PATCH", "topics/"+topic.Name(), object{"bindings": []object{{"topic": "between"}}})
	f.do("PATCH", "subscriptions/"+q.Name, object{"bindings": []object{{"topic": "apart"}}})
	topic.Subscribe(q)
	publish := func(to string) {
		_, err := f.api.PublishBatch(t.Context(), to, []client.Event{{Body: []byte("to " + to)}})
		f.OK(err)
	}
	publish("source")
	f.Equal("the topic", f.Envelope(q.Take(1)[0], "to source")["TopicArn"], topic.ARN)
	publish("apart")
	q.Want("to apart")
}

func TestRabbitMQsPoliciesLeaveATopicAlone(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic := f.Topic()
	f.OK(f.api.Do(t.Context(), "PUT", "/api/exchanges/default/exchange", object{}, nil))
	f.OK(f.api.Do(t.Context(), "PUT", "/api/policies/default/all", object{"pattern": ".*", "definition": object{"alternate-exchange": "spare"}}, nil))
	for name, want := range map[string]any{"exchange": "spare", topic.Name(): nil} {
		f.Equal("the alternate of "+name, f.do("GET", "topics/"+name, nil)["alternate"], want)
	}
}

func TestPermissionsEditThePolicy(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic := f.Topic()
	none := topic.Attribute("Policy")
	permission := topic.And(object{"Label": "partner", "AWSAccountId": []string{"111111111111"}, "ActionName": []string{"Publish", "Subscribe"}})
	f.SNS("AddPermission", permission)
	var policy object
	f.OK(json.Unmarshal([]byte(topic.Attribute("Policy")), &policy))
	f.Equal("statements", policy["Statement"], []object{{
		"Sid": "partner", "Effect": "Allow", "Resource": topic.ARN,
		"Principal": object{"AWS": "arn:aws:iam::111111111111:root"}, "Action": []string{"SNS:Publish", "SNS:Subscribe"},
	}})
	f.Refused("InvalidParameter", "AddPermission", permission)
	f.Refused("InvalidParameter", "AddPermission", snstest.With(permission, object{"Label": "other", "ActionName": []string{"SendMessage"}}))
	f.SNS("RemovePermission", topic.And(object{"Label": "partner"}))
	f.Equal("the policy", topic.Attribute("Policy"), none)
}
