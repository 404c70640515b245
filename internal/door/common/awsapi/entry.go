package awsapi

import (
	"cmp"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/broker"
)

// Needs are what an action must have before it runs.
type Needs struct {
	// Roles are those of which the user needs one. The action checks them again on what it is about.
	Roles auth.Role
	// Creates makes the namespace if there is none. Every other action reads, or needs something that exists.
	Creates bool
	// Publishes counts the connection against the quota of publishers.
	Publishes bool
}

// Enter lets a request that Admit has passed into its user's namespace.
func (s *Service) Enter(r *http.Request, user *auth.User, needs Needs) (operator admin.Operator, listed *connections.Connection, _ error) {
	name, err := user.Resolve("")
	if err = cmp.Or(user.CheckSome(needs.Roles, s.Kinds...), err); err != nil {
		return operator, nil, err
	}
	find := s.Directory.Peek
	if needs.Creates {
		find = s.Directory.Namespace
	}
	ns, err := find(r.Context(), name)
	if err != nil {
		return operator, nil, err
	}
	operator, listed = s.Operator(ns), connections.Admitted(r, user.Name, name)
	if !s.Users.Open() {
		operator.User = user.Name
	}
	if needs.Publishes {
		err = ns.Quotas.AdmitPublisher(listed)
	}
	return operator, listed, err
}

// Operator acts in a namespace through this service, as no user.
func (s *Service) Operator(ns *broker.Namespace) admin.Operator {
	return admin.Operator{Namespace: ns, Via: s.Name, Logger: s.Logger}
}
