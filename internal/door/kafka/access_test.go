package kafka

import (
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	scramclient "github.com/twmb/franz-go/pkg/sasl/scram"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	wire "waybill/internal/door/kafka/kafkatest"
)

func testUsers(t testing.TB) *auth.Users {
	users, err := auth.NewUsers(
		auth.User{Name: "ad=min", Secret: "ad=min-secret", Roles: auth.Admin},
		auth.User{Name: "publisher", Secret: "publisher-secret", Roles: auth.Publish},
		auth.User{Name: "consumer", Secret: "consumer-secret", Roles: auth.Consume},
		auth.User{Name: "viewer", Secret: "viewer-secret", Roles: auth.View},
		auth.User{Name: "tenant", Secret: "tenant-secret", Roles: auth.Admin, Namespace: "other"},
	)
	if err != nil {
		t.Fatal(err)
	}
	return users
}

func (r *rig) dialAs(name string) *wire.Conn {
	c := r.dial()
	wire.Do[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	token := []byte("\x00" + name + "\x00" + name + "-secret")
	r.wantCode("login", wire.Do[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: token}).ErrorCode, "NONE")
	return c
}

func TestEachMechanismTakesOnlyTheRightSecret(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	for _, c := range []struct {
		name, secret string
		want         error
	}{
		{"ad=min", "ad=min-secret", nil},
		{"ad=min", "viewer-secret", kerr.SaslAuthenticationFailed},
		{"nobody", "ad=min-secret", kerr.SaslAuthenticationFailed},
	} {
		salted := scramclient.Auth{User: c.name, Pass: c.secret}
		for _, mechanism := range []sasl.Mechanism{plain.Auth{User: c.name, Pass: c.secret}.AsMechanism(), salted.AsSha256Mechanism(), salted.AsSha512Mechanism()} {
			if err := r.client(kgo.SASL(mechanism)).Ping(t.Context()); !errors.Is(err, c.want) {
				t.Errorf("%s as %s with %s: got %v, want %v", mechanism.Name(), c.name, c.secret, err, c.want)
			}
		}
	}
}

func TestNothingIsServedBeforeALogin(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	handshake := wire.Frame(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, 1)
	wrong := wire.Frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00viewer\x00wrong")}, 2)
	right := wire.Frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00viewer\x00viewer-secret")}, 3)
	for name, frames := range map[string][][]byte{
		"no login":      {wire.Frame(askFor("orders"), 1)},
		"half a login":  {handshake, wire.Frame(wire.Produce("orders", 0, wire.Batch(nil, "x")), 2)},
		"a second try":  {handshake, wrong, right},
		"a large frame": {declaring(maxLoginBytes+1, kmsg.Produce)},
	} {
		c := r.dial()
		for _, frame := range frames[:len(frames)-1] {
			c.SendBytes(frame)
			c.ReceiveFrame()
		}
		if _, err := c.Write(frames[len(frames)-1]); err == nil && !c.HungUp() {
			t.Errorf("%s was answered", name)
		}
	}
}

func TestTheOldestHandshakeIsFollowedByBareTokens(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	c := r.dial()
	wire.Do[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	c.SendBytes(kbin.AppendBytes(nil, []byte("\x00viewer\x00viewer-secret")))
	c.ReceiveFrame()
	r.wantCode("metadata", metadataOf(c, "orders").Topics[0].ErrorCode, "NONE")
}

func TestWithNoUsersAnyPlainLoginIsTaken(t *testing.T) {
	r := newRig(t, Config{})
	r.wantCode("metadata", metadataOf(r.dialAs("anyone"), "orders").Topics[0].ErrorCode, "NONE")
}

func TestRolesDecideWhatIsAllowed(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	for _, c := range []struct {
		what, allowed string
		try           func(*wire.Conn) int16
	}{
		{"produce", "publisher", func(c *wire.Conn) int16 { return c.Produced(wire.Produce("orders", 0, wire.Batch(nil, "x"))).ErrorCode }},
		{"get a producer id", "publisher", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{}).ErrorCode
		}},
		{"fetch", "consumer", func(c *wire.Conn) int16 { return c.Fetched(wire.Fetch("orders", 0, 0)).ErrorCode }},
		{"commit", "consumer", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.OffsetCommitResponse](c, wire.Commit("billing", "orders", 0, 0)).Topics[0].Partitions[0].ErrorCode
		}},
		{"leave a group", "consumer", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Version: 5, Group: "billing"}).ErrorCode
		}},
		{"read offsets", "consumer viewer", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Version: 7, Group: "billing"}).ErrorCode
		}},
		{"delete offsets", "", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{Group: "billing"}).ErrorCode
		}},
		{"delete a group", "", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"billing"}}).Groups[0].ErrorCode
		}},
		{"make a topic by asking", "", func(c *wire.Conn) int16 { return metadataOf(c, "fresh").Topics[0].ErrorCode }},
		{"add partitions", "", func(c *wire.Conn) int16 {
			req := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "fresh", Count: 2}}}
			return wire.Do[*kmsg.CreatePartitionsResponse](c, req).Topics[0].ErrorCode
		}},
		{"delete records", "", func(c *wire.Conn) int16 {
			req := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "fresh", Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}}
			return wire.Do[*kmsg.DeleteRecordsResponse](c, req).Topics[0].Partitions[0].ErrorCode
		}},
		{"delete a topic", "", func(c *wire.Conn) int16 {
			return wire.Do[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{"fresh"}}).Topics[0].ErrorCode
		}},
	} {
		for _, name := range []string{"publisher", "consumer", "viewer", "ad=min"} {
			want := name == "ad=min" || strings.Contains(c.allowed, name)
			if code := c.try(r.dialAs(name)); (code == 0) != want {
				t.Errorf("%s tried to %s and got %s", name, c.what, wire.Code(code))
			}
		}
	}
	r.wantCode("another namespace's topic", r.dialAs("tenant").Fetched(wire.Fetch("orders", 0, 0)).ErrorCode, "UNKNOWN_TOPIC_OR_PARTITION")
}

// elsewhere is the directory of a node that owns nothing.
type elsewhere struct{ owner string }

func (e elsewhere) Namespaces() []*broker.Namespace { return nil }

func (e elsewhere) Namespace(context.Context, string) (*broker.Namespace, error) {
	return nil, &broker.NotOwnerError{Dial: func(context.Context, string, string, net.Addr) (net.Conn, error) { return net.Dial("tcp", e.owner) }}
}

func (e elsewhere) Peek(ctx context.Context, name string) (*broker.Namespace, error) {
	return e.Namespace(ctx, name)
}

type forwardedListener struct{ net.Listener }

func (l forwardedListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	return forwardedPublisher{socket}, err
}

type forwardedPublisher struct{ net.Conn }

func (forwardedPublisher) ForwardedUser() string { return "publisher" }

func TestANodeHandsALoggedInConnectionToTheOwner(t *testing.T) {
	owner := newRig(t, Config{Users: testUsers(t)})
	forNodes := owner.listen(func(l net.Listener) net.Listener { return forwardedListener{l} })
	c := serve(t, Config{Users: testUsers(t), Directory: elsewhere{forNodes}}).dialAs("publisher")
	owner.wantCode("produce", c.Produced(wire.Produce("orders", 0, wire.Batch(nil, "x"))).ErrorCode, "NONE")
	owner.wantCode("fetch", c.Fetched(wire.Fetch("orders", 0, 0)).ErrorCode, "TOPIC_AUTHORIZATION_FAILED")
}

func FuzzSCRAM(f *testing.F) {
	f.Add("n,,n=viewer,r=abc", "c=biws,r=%s,p=AAAA")
	users := testUsers(f)
	f.Fuzz(func(t *testing.T, first, final string) {
		s := scram{users: users, hash: sha256.New}
		if _, _, err := s.step([]byte(first)); err != nil {
			return
		}
		if _, user, _ := s.step([]byte(strings.Replace(final, "%s", s.nonce, 1))); user != nil {
			t.Fatalf("logged in as %s without the secret", user)
		}
	})
}

func TestAReadDoesNotCreateItsNamespace(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	c := r.dialAs("tenant")
	exists := func() bool { return len(r.door.cfg.Directory.Namespaces()) > 1 }
	lookUp := askFor("orders")
	lookUp.AllowAutoTopicCreation = false
	for _, req := range []kmsg.Request{
		lookUp, &kmsg.MetadataRequest{Version: 1}, &kmsg.DescribeClusterRequest{}, &kmsg.FindCoordinatorRequest{},
		wire.Fetch("orders", 0, 0), &kmsg.ListOffsetsRequest{Version: 1}, &kmsg.OffsetForLeaderEpochRequest{Version: 2},
		&kmsg.ListGroupsRequest{}, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"},
		&kmsg.DescribeConfigsRequest{Version: 1}, &kmsg.ListPartitionReassignmentsRequest{},
		&kmsg.CreateTopicsRequest{Version: 2, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 1, ReplicationFactor: 1}}},
	} {
		if wire.Do[kmsg.Response](c, req); exists() {
			t.Fatalf("%s created the namespace", kmsg.NameForKey(req.Key()))
		}
	}
	r.wantCode("a look", wire.Do[*kmsg.MetadataResponse](c, lookUp).Topics[0].ErrorCode, "UNKNOWN_TOPIC_OR_PARTITION")
	r.wantCode("a list", wire.Do[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{}).ErrorCode, "NONE")
	r.wantCode("first use", metadataOf(c, "orders").Topics[0].ErrorCode, "NONE")
	r.wantCode("a second look", wire.Do[*kmsg.MetadataResponse](c, lookUp).Topics[0].ErrorCode, "NONE")
}

func TestARefusedLoginIsAnsweredToAClientThatGoesOnSending(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	c := r.dial()
	wire.Do[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	login := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00viewer\x00wrong")}
	c.Send(login)
	// This is more than the sockets' buffers hold, so it fails unless the door reads on.
	c.SendBytes(make([]byte, 16<<20))
	r.wantCode("the login", wire.Receive[*kmsg.SASLAuthenticateResponse](c, login).ErrorCode, "SASL_AUTHENTICATION_FAILED")
	if !c.HungUp() {
		t.Error("something came after the refusal")
	}
	r.until("the door lets go of a client that stays", func() bool { return r.connections() == 0 })
}
