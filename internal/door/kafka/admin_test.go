package kafka

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/internal/access/auth"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/observe/alert"
)

func (r *rig) adminAs(name string) *kadm.Client {
	return kadm.NewClient(r.client(kgo.SASL(plain.Auth{User: name, Pass: name + "-secret"}.AsMechanism())))
}

func TestTheOldestAdminRequestsAreAnsweredUnadvertised(t *testing.T) {
	r := newRig(t, Config{})
	c := r.dial()
	for version := range int16(2) {
		name := fmt.Sprint("old-", version)
		created := wire.Do[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: version, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: name, NumPartitions: 3, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: retentionMs, Value: new("5000")}}},
		}})
		r.wantCode("create", created.Topics[0].ErrorCode, "NONE")
		configs := wire.Do[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{retentionBytes, retentionMs}},
		}}).Resources[0].Configs
		if len(configs) != 2 || !configs[0].IsDefault || configs[1].IsDefault || *configs[1].Value != "5000" {
			t.Errorf("got %+v", configs)
		}
		r.wantCode("delete", wire.Do[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TopicNames: []string{name}}).Topics[0].ErrorCode, "NONE")
	}
	if dirs := wire.Do[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{}).Dirs; len(dirs) != 1 || len(dirs[0].Topics) != 1 {
		t.Errorf("got %+v", dirs)
	}
	for _, api := range wire.Do[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{}).ApiKeys {
		if api.ApiKey == kmsg.CreateTopics.Int16() && api.MinVersion != 2 {
			t.Errorf("CreateTopics is advertised from version %d", api.MinVersion)
		}
	}
}

// withOneOfEach gives every list of structs in v one entry.
func withOneOfEach(v reflect.Value) {
	for i := range v.NumField() {
		if list := v.Field(i); list.Kind() == reflect.Slice && list.Type().Elem().Kind() == reflect.Struct {
			list.Set(reflect.MakeSlice(list.Type(), 1, 1))
			withOneOfEach(list.Index(0))
		}
	}
}

func hasError(v reflect.Value) bool {
	if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
		return true
	}
	for i := range v.NumField() {
		if list := v.Field(i); list.Kind() == reflect.Slice && list.Len() > 0 && list.Index(0).Kind() == reflect.Struct && hasError(list.Index(0)) {
			return true
		}
	}
	return false
}

func TestWhatHasNoMeaningHereIsRefusedInEveryVersion(t *testing.T) {
	c := newRig(t, Config{}).dial()
	for _, key := range []kmsg.Key{
		kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterClientQuotas, kmsg.AlterUserSCRAMCredentials,
		kmsg.CreateDelegationToken, kmsg.RenewDelegationToken, kmsg.ExpireDelegationToken, kmsg.DescribeDelegationToken,
		kmsg.ElectLeaders, kmsg.AlterPartitionAssignments, kmsg.AlterReplicaLogDirs,
		kmsg.UpdateFeatures, kmsg.UnregisterBroker, kmsg.AddRaftVoter, kmsg.RemoveRaftVoter, kmsg.StreamsGroupHeartbeat,
		kmsg.InitializeShareGroupState, kmsg.ReadShareGroupState, kmsg.WriteShareGroupState, kmsg.DeleteShareGroupState, kmsg.ReadShareGroupStateSummary,
	} {
		for version := range apis[key].max + 1 {
			req := key.Request()
			req.SetVersion(version)
			withOneOfEach(reflect.ValueOf(req).Elem())
			switch req := req.(type) {
			case *kmsg.ElectLeadersRequest:
				req.Topics[0].Partitions = []int32{0}
			case *kmsg.AlterReplicaLogDirsRequest:
				req.Dirs[0].Topics[0].Partitions = []int32{0}
			}
			if resp := wire.Do[kmsg.Response](c, req); !hasError(reflect.ValueOf(resp).Elem()) {
				t.Errorf("version %d of %s got %+v", version, key.Name(), resp)
			}
		}
	}
}

func TestARefusedQuotaNamesItsEntity(t *testing.T) {
	r := newRig(t, Config{})
	altered, err := kadm.NewClient(r.client()).AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("ann")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1}},
	}})
	if r.check(err); len(altered) != 1 || *altered[0].Entity[0].Name != "ann" || !strings.Contains(altered[0].ErrMessage, "no client quotas") {
		t.Errorf("got %+v", altered)
	}
}

func TestRolesAreShownAsACLsToTheNamespacesAdmins(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	describe := func(as string, filter *kadm.ACLBuilder) (shown []string, _ error) {
		results, err := r.adminAs(as).DescribeACLs(t.Context(), filter)
		if err != nil {
			return nil, err
		}
		for _, acl := range results[0].Described {
			shown = append(shown, fmt.Sprint(acl.Principal, " ", acl.Operation, " ", acl.Name))
		}
		slices.Sort(shown)
		return shown, results[0].Err
	}
	onOrders := func(pattern kadm.ACLPattern, operation kadm.ACLOperation) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics("orders").ResourcePatternType(pattern).Allow().AllowHosts().Operations(operation)
	}
	for _, c := range []struct {
		as     string
		filter *kadm.ACLBuilder
		want   string
	}{
		{"ad=min", onOrders(kadm.ACLPatternMatch, kadm.OpWrite), "User:publisher WRITE *"},
		{"ad=min", onOrders(kadm.ACLPatternMatch, kadm.OpRead), "User:consumer READ *"},
		{"ad=min", onOrders(kadm.ACLPatternMatch, kadm.OpAll), "User:ad=min ALL *"},
		{"ad=min", onOrders(kadm.ACLPatternLiteral, kadm.OpAny), ""},
		{"ad=min", kadm.NewACLs().Groups().ResourcePatternType(kadm.ACLPatternAny).Allow("User:viewer").AllowHosts().Operations(kadm.OpAny),
			"User:viewer DESCRIBE *, User:viewer DESCRIBE_CONFIGS *"},
		{"tenant", onOrders(kadm.ACLPatternMatch, kadm.OpAny), "User:tenant ALL *"},
	} {
		if shown, err := describe(c.as, c.filter); err != nil || strings.Join(shown, ", ") != c.want {
			t.Errorf("%s saw %q, %v; want %q", c.as, shown, err, c.want)
		}
	}
	if shown, err := describe("viewer", onOrders(kadm.ACLPatternMatch, kadm.OpAny)); len(shown) > 0 || !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a viewer saw %q, %v", shown, err)
	}

	req := askFor("orders")
	req.IncludeTopicAuthorizedOperations = true
	may := kadm.DecodeACLOperations(wire.Do[*kmsg.MetadataResponse](r.dialAs("publisher"), req).Topics[0].AuthorizedOperations)
	if got := fmt.Sprint(may); got != "[WRITE DESCRIBE DESCRIBE_CONFIGS]" {
		t.Errorf("a publisher may %s", got)
	}
}

func usersWithRoot(t *testing.T) *auth.Users {
	users := testUsers(t)
	if err := users.Add(auth.User{Name: "root", Secret: "root-secret", Roles: auth.Admin, Namespace: auth.AllNamespaces}); err != nil {
		t.Fatal(err)
	}
	return users
}

func TestSCRAMUsersAreShownToTheNamespacesAdmins(t *testing.T) {
	r := newRig(t, Config{Users: usersWithRoot(t)})
	all, err := r.adminAs("ad=min").DescribeUserSCRAMs(t.Context())
	r.check(errors.Join(err, all.Error()))
	if _, leaked := all["tenant"]; leaked || len(all) != 4 || len(all["viewer"].CredInfos) != 2 {
		t.Errorf("got %+v", all)
	}
	if other, err := r.adminAs("tenant").DescribeUserSCRAMs(t.Context(), "viewer"); err != nil || !errors.Is(other["viewer"].Err, kerr.ResourceNotFound) {
		t.Errorf("another namespace's admin got %+v, %v", other, err)
	}
	if _, err := r.adminAs("viewer").DescribeUserSCRAMs(t.Context()); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a viewer got %v", err)
	}
}

func TestLogDirsShowTheDiskOnlyToAnAdminOfAllAndEachPartitionOnce(t *testing.T) {
	users := usersWithRoot(t)
	r := newRig(t, Config{Users: users, Disk: func() (alert.Disk, error) { return alert.Disk{FreeBytes: 10, TotalBytes: 30}, nil }})
	batch := wire.Batch(nil, "a", "b")
	r.dialAs("publisher").Produced(wire.Produce("orders", 2, batch))
	describe := func(c *wire.Conn) kmsg.DescribeLogDirsResponseDir {
		return wire.Do[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Version: 5}).Dirs[0]
	}
	if dir := describe(r.dialAs("root")); dir.UsableBytes != 10 || dir.TotalBytes != 30 || dir.Topics[0].Partitions[2].Size != int64(len(batch)) {
		t.Errorf("an admin of all got %+v", dir)
	}
	if dir := describe(r.dialAs("tenant")); dir.TotalBytes != -1 || len(dir.Topics) > 0 {
		t.Errorf("a tenant got %+v", dir)
	}
	forNodes := r.listen(func(l net.Listener) net.Listener { return forwardedListener{l} })
	if dir := describe(serve(t, Config{Users: users, Directory: elsewhere{forNodes}}).dialAs("publisher")); len(dir.Topics) > 0 {
		t.Errorf("a node that does not own the namespace showed %+v", dir)
	}
}

func TestTheAdvertisedListenerSaysHowToConnect(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t), TLS: true, Advertise: "kafka.example.com:19092"})
	configs := wire.Do[*kmsg.DescribeConfigsResponse](r.dialAs("viewer"), &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
	}}).Resources[0].Configs
	if got := text(configs[0].Value); configs[0].Name != "advertised.listeners" || got != "SASL_SSL://kafka.example.com:19092" {
		t.Errorf("got %s=%s", configs[0].Name, got)
	}
	for _, c := range configs {
		if text(c.Value) == "" {
			t.Errorf("%s has no value", c.Name)
		}
	}
}

func TestWhatHasNoEffectIsNotHeldToKafkasRules(t *testing.T) {
	r := newRig(t, Config{})
	created := wire.Do[*kmsg.CreateTopicsResponse](r.dial(), &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: "lax", NumPartitions: 1, ReplicationFactor: 1, ReplicaAssignment: make([]kmsg.CreateTopicsRequestTopicReplicaAssignment, 2),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "segment.bytes", Value: new("10")}, {Name: timestampType, Value: new("createtime")}},
	}}}).Topics[0]
	if created.ErrorCode != 0 || created.NumPartitions != 2 {
		t.Errorf("got %s and %d partitions", wire.Code(created.ErrorCode), created.NumPartitions)
	}
}
