package kafka

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
)

// operations says in Kafka's words which roles may do what. It only describes: each handler does its own check.
var operations = map[kmsg.ACLResourceType]map[kmsg.ACLOperation]auth.Role{
	kmsg.ACLResourceTypeTopic: {
		kmsg.ACLOperationDescribe: auth.AnyRole, kmsg.ACLOperationDescribeConfigs: auth.AnyRole,
		kmsg.ACLOperationRead: auth.Consume, kmsg.ACLOperationWrite: auth.Publish,
		kmsg.ACLOperationCreate: auth.Admin, kmsg.ACLOperationDelete: auth.Admin,
		kmsg.ACLOperationAlter: auth.Admin, kmsg.ACLOperationAlterConfigs: auth.Admin,
	},
	kmsg.ACLResourceTypeGroup: {
		kmsg.ACLOperationDescribe: seesGroups, kmsg.ACLOperationDescribeConfigs: seesGroups, kmsg.ACLOperationRead: auth.Consume,
		kmsg.ACLOperationDelete: auth.Admin, kmsg.ACLOperationAlterConfigs: auth.Admin,
	},
	kmsg.ACLResourceTypeCluster: {
		kmsg.ACLOperationDescribe: auth.AnyRole, kmsg.ACLOperationDescribeConfigs: auth.AnyRole, kmsg.ACLOperationIdempotentWrite: auth.Publish,
		kmsg.ACLOperationCreate: auth.Admin, kmsg.ACLOperationClusterAction: auth.Admin,
		kmsg.ACLOperationAlter: auth.Admin, kmsg.ACLOperationAlterConfigs: auth.Admin,
	},
	kmsg.ACLResourceTypeTransactionalId: {kmsg.ACLOperationDescribe: auth.Publish | auth.View, kmsg.ACLOperationWrite: auth.Publish},
}

// authorizedOperations has a bit for each thing that the user may do to a resource of that kind.
func (c *conn) authorizedOperations(kind kmsg.ACLResourceType) (bits int32) {
	for operation, roles := range operations[kind] {
		if c.user.Can(roles) {
			bits |= 1 << operation
		}
	}
	return bits
}

// visibleUsers lists, for an admin, those whose Kafka clients work in the same namespace. The admins
// of all namespaces are shown only to each other.
func (r *request) visibleUsers() ([]*auth.User, error) {
	if err := r.user.Require(auth.Admin); err != nil {
		return nil, refuse(kerr.ClusterAuthorizationFailed, "%v", err)
	}
	return lists.Filter(r.cfg.Users.List(), func(u *auth.User) bool {
		namespace, err := u.Resolve("")
		return err == nil && namespace == r.ns.Name() && (u.Namespace != auth.AllNamespaces || r.user.Namespace == auth.AllNamespaces)
	}), nil
}

// describeACLs shows roles as the ACLs that would allow the same.
func (r *request) describeACLs(req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) {
	users, err := r.visibleUsers()
	if r.cfg.Users.Open() {
		err = refuse(kerr.SecurityDisabled, "this server has no users, so anyone may do anything")
	}
	resp.ErrorCode, resp.ErrorMessage = topicCodes.explain(err)
	for _, kind := range slices.Sorted(maps.Keys(operations)) {
		resource := kmsg.DescribeACLsResponseResource{ResourceType: kind, ResourceName: "*", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral}
		if kind == kmsg.ACLResourceTypeCluster {
			resource.ResourceName = "kafka-cluster"
		}
		for _, u := range users {
			for _, acl := range aclsOf(u, kind) {
				if matchesResource(req, &resource) && matchesACL(req, &acl) {
					resource.ACLs = append(resource.ACLs, acl)
				}
			}
		}
		if len(resource.ACLs) > 0 {
			resp.Resources = append(resp.Resources, resource)
		}
	}
}

func aclsOf(u *auth.User, kind kmsg.ACLResourceType) []kmsg.DescribeACLsResponseResourceACL {
	allowed := []kmsg.ACLOperation{kmsg.ACLOperationAll}
	if !u.Can(auth.Admin) {
		allowed = lists.Filter(slices.Sorted(maps.Keys(operations[kind])), func(op kmsg.ACLOperation) bool { return u.Can(operations[kind][op]) })
	}
	return lists.Map(allowed, func(op kmsg.ACLOperation) kmsg.DescribeACLsResponseResourceACL {
		return kmsg.DescribeACLsResponseResourceACL{Principal: "User:" + u.Name, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow}
	})
}

func matchesResource(filter *kmsg.DescribeACLsRequest, resource *kmsg.DescribeACLsResponseResource) bool {
	if filter.ResourceType != kmsg.ACLResourceTypeAny && filter.ResourceType != resource.ResourceType {
		return false
	}
	named := filter.ResourceName == nil || *filter.ResourceName == resource.ResourceName
	switch filter.ResourcePatternType {
	case kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeLiteral:
		return named
	case kmsg.ACLResourcePatternTypeMatch:
		return named || resource.ResourceName == "*"
	}
	return false
}

func matchesACL(filter *kmsg.DescribeACLsRequest, acl *kmsg.DescribeACLsResponseResourceACL) bool {
	return (filter.Principal == nil || *filter.Principal == acl.Principal) && (filter.Host == nil || *filter.Host == acl.Host) &&
		(filter.Operation == kmsg.ACLOperationAny || filter.Operation == acl.Operation) &&
		(filter.PermissionType == kmsg.ACLPermissionTypeAny || filter.PermissionType == acl.PermissionType)
}

// describeSCRAMUsers gives both mechanisms for every user, since either works with any secret.
func (r *request) describeSCRAMUsers(req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) {
	const sha256, sha512 = 1, 2
	users, err := r.visibleUsers()
	resp.ErrorCode, resp.ErrorMessage = topicCodes.explain(err)
	known := lists.Map(users, func(u *auth.User) string { return u.Name })
	asked := lists.Map(req.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	if len(asked) == 0 {
		asked = slices.Clone(known)
	}
	repeated := repeats(asked, itself)
	for _, name := range distinct(asked, itself) {
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch {
		case err != nil:
			out.ErrorCode = resp.ErrorCode
		case repeated[name]:
			out.ErrorCode, out.ErrorMessage = topicCodes.explain(refuse(kerr.DuplicateResource, "the request names this user twice"))
		case !slices.Contains(known, name):
			out.ErrorCode, out.ErrorMessage = topicCodes.explain(refuse(kerr.ResourceNotFound, "this namespace has no such user"))
		default:
			out.CredentialInfos = []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
				{Mechanism: sha256, Iterations: scramIterations}, {Mechanism: sha512, Iterations: scramIterations},
			}
		}
		resp.Results = append(resp.Results, out)
	}
}
