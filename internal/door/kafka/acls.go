package kafka

import (
	"cmp"
	"maps"
	"slices"
	"strings"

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

// grantKinds lacks the cluster, which no grant names.
var grantKinds = map[kmsg.ACLResourceType]auth.Kind{
	kmsg.ACLResourceTypeTopic: auth.Topic, kmsg.ACLResourceTypeGroup: auth.Group, kmsg.ACLResourceTypeTransactionalId: auth.Group,
}

// authorizedOperations has a bit for each thing that the user may do to a resource.
func (c *conn) authorizedOperations(kind kmsg.ACLResourceType, name string) (bits int32) {
	for operation, roles := range operations[kind] {
		if c.user.May(roles, grantKinds[kind], name) {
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

// describeACLs shows roles and grants as the ACLs that would allow the same.
func (r *request) describeACLs(req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) {
	users, err := r.visibleUsers()
	if r.cfg.Users.Open() {
		err = refuse(kerr.SecurityDisabled, "this server has no users, so anyone may do anything")
	}
	resp.ErrorCode, resp.ErrorMessage = topicCodes.explain(err)
	places := map[aclResource]int{}
	for _, kind := range slices.Sorted(maps.Keys(operations)) {
		for _, u := range users {
			held := rolesByResource(u, kind)
			for _, resource := range slices.SortedFunc(maps.Keys(held), aclResource.compare) {
				acls := lists.Filter(aclsOf(u.Name, held[resource], kind), func(acl kmsg.DescribeACLsResponseResourceACL) bool { return matchesACL(req, &acl) })
				if len(acls) == 0 || !resource.matches(req) {
					continue
				}
				if _, listed := places[resource]; !listed {
					places[resource] = len(resp.Resources)
					resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{ResourceType: kind, ResourceName: resource.name, ResourcePatternType: resource.pattern})
				}
				out := &resp.Resources[places[resource]]
				out.ACLs = append(out.ACLs, acls...)
			}
		}
	}
}

type aclResource struct {
	kind    kmsg.ACLResourceType
	name    string
	pattern kmsg.ACLResourcePatternType
}

func (a aclResource) compare(b aclResource) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.pattern, b.pattern))
}

// resourceOf gives a glob that Kafka has no pattern for as it is written, so that no right goes unlisted.
func resourceOf(kind kmsg.ACLResourceType, glob string) aclResource {
	switch prefix, rest := auth.Prefix(glob); {
	case rest == "":
		return aclResource{kind, prefix, kmsg.ACLResourcePatternTypeLiteral}
	case rest == "*" && prefix != "":
		return aclResource{kind, prefix, kmsg.ACLResourcePatternTypePrefixed}
	}
	return aclResource{kind, glob, kmsg.ACLResourcePatternTypeLiteral}
}

func rolesByResource(u *auth.User, kind kmsg.ACLResourceType) map[aclResource]auth.Role {
	whole := "*"
	if kind == kmsg.ACLResourceTypeCluster {
		whole = "kafka-cluster"
	}
	held := map[aclResource]auth.Role{resourceOf(kind, whole): u.Roles}
	for _, g := range u.Grants {
		for _, glob := range g.Globs(grantKinds[kind]) {
			held[resourceOf(kind, glob)] |= g.Roles()
		}
	}
	return held
}

func aclsOf(user string, roles auth.Role, kind kmsg.ACLResourceType) []kmsg.DescribeACLsResponseResourceACL {
	allowed := []kmsg.ACLOperation{kmsg.ACLOperationAll}
	if roles&auth.Admin == 0 {
		allowed = lists.Filter(slices.Sorted(maps.Keys(operations[kind])), func(op kmsg.ACLOperation) bool { return roles&operations[kind][op] != 0 })
	}
	return lists.Map(allowed, func(op kmsg.ACLOperation) kmsg.DescribeACLsResponseResourceACL {
		return kmsg.DescribeACLsResponseResourceACL{Principal: "User:" + user, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow}
	})
}

func (a aclResource) matches(filter *kmsg.DescribeACLsRequest) bool {
	if filter.ResourceType != kmsg.ACLResourceTypeAny && filter.ResourceType != a.kind {
		return false
	}
	named := filter.ResourceName == nil || *filter.ResourceName == a.name
	switch filter.ResourcePatternType {
	case kmsg.ACLResourcePatternTypeAny, a.pattern:
		return named
	case kmsg.ACLResourcePatternTypeMatch:
		if a.pattern == kmsg.ACLResourcePatternTypePrefixed {
			return named || strings.HasPrefix(*filter.ResourceName, a.name)
		}
		return named || auth.Match(a.name, *filter.ResourceName)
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
	// SCRAM cannot be checked against an imported hash.
	users = lists.Filter(users, func(u *auth.User) bool { return u.Hash == "" })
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
