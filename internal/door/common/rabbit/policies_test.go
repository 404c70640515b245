package rabbit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/store"
)

// What policies share with RabbitMQ is tested beside RabbitMQ, in interop/amqp.

type object = map[string]any

type site struct {
	testing.TB
	Vhost
}

func siteOn(t testing.TB, ns *broker.Namespace) site {
	return site{t, Vhost{Name: "/", User: &auth.User{Roles: auth.Admin}, Operator: admin.Operator{Namespace: ns, Logger: slog.New(slog.DiscardHandler)}}}
}

func newSite(t *testing.T) site {
	t.Parallel()
	return siteOn(t, brokertest.Open(t, broker.Options{}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) want(got any, want string) {
	s.Helper()
	if fmt.Sprint(got) != want {
		s.Errorf("got  %v\nwant %s", got, want)
	}
}

func (s site) declare(name string, arguments object) {
	s.Helper()
	if _, _, err := s.DeclareQueue(s.Context(), QueueSpec{Name: name, Durable: true, Arguments: must(TableOf(arguments))}); err != nil {
		s.Error(err)
	}
}

func (s site) put(name, pattern string, priority int, definition object) (warnings []string) {
	s.Helper()
	_, warnings, err := s.PutPolicy(s.Context(), PolicyDefinition{Name: name, Pattern: pattern, Priority: priority, Definition: definition})
	s.check(err)
	return warnings
}

// shape gives a queue's policy, and the settings that one can change.
func (s site) shape(name string) string {
	q := must(s.Queue(name))
	shape := []string{q.PolicyName()}
	if q.HasTTL {
		shape = append(shape, q.TTL.String())
	}
	if q.Limit != nil {
		shape = append(shape, fmt.Sprint(*q.Limit))
	}
	if q.Forward != nil {
		shape = append(shape, "to "+q.Forward.Topic)
	}
	return strings.Join(shape, ",")
}

func TestAPolicyComesChangesAndGoes(t *testing.T) {
	s := newSite(t)
	own := object{"x-message-ttl": 5000, "x-overflow": "reject-publish", "x-dead-letter-exchange": "7"}
	s.declare("own", own)
	s.put("low", "", 0, object{"message-ttl": 9000, "max-length": 3, "overflow": "drop-head", "dead-letter-exchange": "dead"})
	s.declare("later", nil)
	s.want(s.shape("own"), "low,5s,{3 -1 reject_new},to 7")
	s.want(s.shape("later"), "low,9s,{3 -1 drop_oldest},to dead")

	s.put("high", "^own$", 1, object{"message-ttl": 1000, "consumer-timeout": 2000})
	s.declare("own", own)
	s.want(s.shape("own"), "high,1s,to 7")
	s.want(new(must(s.Queue("own"))).ConsumerTimeout(), "2s")
	s.put("high", "^later$", 1, object{"dead-letter-routing-key": "with no exchange"})
	s.want(s.shape("own"), "low,5s,{3 -1 reject_new},to 7")
	s.want(s.shape("later"), "high")

	s.check(errors.Join(s.DeletePolicy(t.Context(), "low"), s.DeletePolicy(t.Context(), "high")))
	s.want(s.shape("own"), ",5s,to 7")
	s.want(s.shape("later"), "")
	s.want(s.DeletePolicy(t.Context(), "low"), "no policy 'low' in vhost '/'")

	actions, _, err := audit.List(t.Context(), s.ns(), audit.Query{})
	s.check(err)
	var log []string
	for _, a := range slices.Backward(actions) {
		log = append(log, fmt.Sprint(a.Verb, " ", a.Subject))
	}
	s.want(log, "[create policy low create policy high update policy high delete policy low delete policy high]")
}

func TestAStreamFollowsItsPolicy(t *testing.T) {
	s := newSite(t)
	retention := func() catalog.Retention { return must(s.ns().Topics.Settings(StreamTopic("log"))).Retention }
	s.declare("log", object{"x-queue-type": "stream", "x-max-length-bytes": 100})
	before := retention()
	s.put("p", "^log$", 0, object{"max-age": "2h", "max-length-bytes": 200})
	s.want([]any{retention().Age, retention().Bytes}, "[2h0m0s 200]")
	s.check(s.DeletePolicy(t.Context(), "p"))
	s.want(retention(), fmt.Sprint(before))
}

func TestPoliciesLeaveAloneWhatTheyDoNotName(t *testing.T) {
	s := newSite(t)
	must(s.ns().Subscriptions.Put(t.Context(), "over http", func(*catalog.Subscription, bool) error { return nil }))
	must(s.ns().Topics.Put(t.Context(), "over http", func(*catalog.Topic, bool) error { return nil }))
	// An operator's edit looks the same as what the first release took from a policy at an import.
	s.declare("edited", nil)
	must(s.ns().Subscriptions.PutSettings(t.Context(), "edited", func(q *catalog.Subscription, _ bool) error {
		q.TTL, q.HasTTL, q.Forward = time.Hour, true, &catalog.Forward{Topic: "by hand"}
		return nil
	}))
	s.put("all", ".*", 0, object{"message-ttl": 1000, "alternate-exchange": "spare"})
	s.want(s.shape("over http"), "")
	s.want(must(s.Exchange(t.Context(), "over http")).Alternate, "")
	s.want(must(s.Exchange(t.Context(), "amq.topic")).Alternate, "spare")
	s.want(s.shape("edited"), "all,1s,to by hand")
	s.check(s.DeletePolicy(t.Context(), "all"))
	s.want(s.shape("edited"), ",to by hand")
}

func TestKeysThatWillNotWorkAreKeptAndWarnedAbout(t *testing.T) {
	s := newSite(t)
	s.want(s.put("p", "", 0, object{"ha-mode": "all", "delivery-limit": 3}),
		"[delivery-limit is not for classic queues, so none of the policy applies to them ha-mode has no effect]")
	s.want(must(s.Policies(t.Context()))[0].Definition, "map[delivery-limit:3 ha-mode:all]")
}

func TestBadPoliciesAreRefused(t *testing.T) {
	s := newSite(t)
	ttl := object{"message-ttl": 1}
	for words, def := range map[string]PolicyDefinition{
		"needs a name":         {Definition: ttl},
		"definition is empty":  {Name: "p"},
		"apply-to 'topics'":    {Name: "p", ApplyTo: "topics", Definition: ttl},
		"expected an integer":  {Name: "p", Definition: object{"max-length": "1"}},
		"'expires': 0":         {Name: "p", Definition: object{"expires": 0}},
		"missing closing )":    {Name: "p", Pattern: "(", Definition: ttl},
		"after a leading ^":    {Name: "p", Pattern: "a(?!b)", Definition: ttl},
		"several alternatives": {Name: "p", Pattern: "^(?!a)b|c", Definition: ttl},
		"limit is 4096":        {Name: "p", Pattern: strings.Repeat("a", maxPatternBytes+1), Definition: ttl},
		"10000 steps":          {Name: "p", Pattern: strings.Repeat("a{1000}", 20), Definition: ttl},
		"limit is 65536":       {Name: "p", Definition: object{"note": strings.Repeat("a", maxPolicyBytes)}},
	} {
		_, _, err := s.PutPolicy(t.Context(), def)
		if refusal, _ := RefusalOf(err); refusal.Code != PreconditionFailed || !strings.Contains(refusal.Text, words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	s.User = &auth.User{Name: "app", Roles: auth.Publish | auth.Consume}
	_, _, err := s.PutPolicy(t.Context(), PolicyDefinition{Name: "p", Definition: ttl})
	for _, err := range []error{err, s.DeletePolicy(t.Context(), "p"), s.PutMetadata(t.Context(), func(m *Metadata) { m.DefaultQueueType = quorum })} {
		if refusal, _ := RefusalOf(err); refusal.Code != AccessRefused {
			t.Errorf("a user who is no admin got %v", err)
		}
	}
	s.want(must(s.Policies(t.Context())), "[]")
}

func TestPoliciesAreBoundedTogether(t *testing.T) {
	s := newSite(t)
	var err error
	stored := 0
	for ; err == nil && stored < 200; stored++ {
		_, _, err = s.PutPolicy(t.Context(), PolicyDefinition{Name: fmt.Sprint(stored), Pattern: strings.Repeat("a{1000}", 3), Definition: object{"expires": 1}})
	}
	if err == nil || !strings.Contains(err.Error(), "the limit for a virtual host") || len(must(s.Policies(t.Context()))) != stored-1 {
		t.Errorf("policy %d gave %v", stored, err)
	}
}

func TestPatternsMayBeginWithLookAheads(t *testing.T) {
	for text, want := range map[string]string{
		`^(?!amq\.).*`:             "[jobs jobs.dlq a)b]",
		`^(?!amq\.|a[)]b)(?!.*q$)`: "[jobs]",
		`^(?=j)(?!.*\.(dlq|x)$).+`: "[jobs]",
		`dlq|gen`:                  "[amq.gen jobs.dlq]",
	} {
		p := must(compilePattern(text))
		if got := slices.DeleteFunc([]string{"amq.gen", "jobs", "jobs.dlq", "a)b"}, func(name string) bool { return !p.matches(name) }); fmt.Sprint(got) != want {
			t.Errorf("%s matched %v", text, got)
		}
	}
}

func (s site) declareMany(count int) {
	var declaring sync.WaitGroup
	for i := range count {
		declaring.Go(func() { s.declare(fmt.Sprint("q", i), nil) })
	}
	declaring.Wait()
}

func (s site) countWithTTL() (n int) {
	for _, q := range must(s.Queues()) {
		if q.HasTTL {
			n++
		}
	}
	return n
}

func TestAPolicyMissesNoQueueThatIsBeingDeclared(t *testing.T) {
	s := newSite(t)
	s.declare("first", nil)
	var declaring sync.WaitGroup
	declaring.Go(func() { s.declareMany(300) })
	for ttl := range 5 {
		s.put("p", "^q", 0, object{"message-ttl": ttl})
	}
	declaring.Wait()
	for i := range 300 {
		s.want(s.shape(fmt.Sprint("q", i)), "p,4ms")
	}
}

// fusedStore loses power once so many more commits are durable.
type fusedStore struct {
	store.Store
	disk        *brokertest.CrashableDisk
	commitsLeft *atomic.Int64
}

func (s fusedStore) Commit(ctx context.Context, batch *store.Batch) error {
	err := s.Store.Commit(ctx, batch)
	if s.commitsLeft.Add(-1) == 0 {
		s.disk.PowerLoss()
		return errors.New("the power is off")
	}
	return err
}

func TestAPolicyIsWholeAfterACrashHalfway(t *testing.T) {
	t.Parallel()
	const queues = 1000
	disk := brokertest.NewCrashableDisk(t)
	// crashIn returns what a restart finds. The policy and its record take a commit each, and the queues at least eight.
	crashIn := func(change func(site) error) site {
		var commitsLeft, opens atomic.Int64
		s := siteOn(t, must(broker.Open(t.Context(), broker.DefaultNamespace, func(ctx context.Context) (store.Store, error) {
			if opens.Add(1) > 1 {
				return nil, errors.New("the power is off")
			}
			opened, err := disk.Open(ctx)
			return fusedStore{opened, disk, &commitsLeft}, err
		}, broker.Options{})))
		s.declareMany(queues)
		commitsLeft.Store(5)
		if change(s) == nil {
			t.Fatal("the power never failed")
		}
		s.check(s.ns().Close())
		s = siteOn(t, must(broker.Open(t.Context(), broker.DefaultNamespace, disk.Open, broker.Options{})))
		if n := s.countWithTTL(); n == 0 || n == queues {
			t.Fatalf("the crash was not halfway: %d queues have the policy", n)
		}
		s.check(FinishPolicies(t.Context(), s.ns()))
		return s
	}
	s := crashIn(func(s site) error {
		_, _, err := s.PutPolicy(t.Context(), PolicyDefinition{Name: "p", Definition: object{"message-ttl": 1000}})
		return err
	})
	s.want(s.countWithTTL(), fmt.Sprint(queues))
	s.check(s.ns().Close())

	s = crashIn(func(s site) error { return s.DeletePolicy(t.Context(), "p") })
	s.want(s.countWithTTL(), "0")
	s.want(must(s.ns().Documents.List(t.Context(), documents.Query{Kind: documentKind})), "[]")

	s.check(s.ns().Documents.Put(t.Context(), documents.Document{Kind: documentKind, Name: policyDocument + "p", Value: []byte("{")}))
	s.check(s.ns().Close())
	stored := must(disk.Open(t.Context()))
	defer stored.Close()
	if _, err := broker.Check(t.Context(), stored, CheckDocuments); !errors.Is(err, errs.ErrDamaged) {
		t.Errorf("the check of a damaged policy gave %v", err)
	}
}
