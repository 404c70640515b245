package auth

import (
	"fmt"
	"slices"
	"strings"
)

// Role is a set of roles; combine them with |. Admin includes the others, which are independent.
type Role uint8

const (
	// Admin may change topics and subscriptions, and pause, redrive, discard and replay.
	Admin Role = 1 << iota
	// Publish may publish events.
	Publish
	// Consume may receive and settle deliveries, and read a log.
	Consume
	// View may read settings, statistics, delivery records and events.
	View

	// AnyRole, as a requirement, is met by every user.
	AnyRole = Admin | Publish | Consume | View
)

var roleNames = []string{"admin", "publish", "consume", "view"}

// String names the roles as alternatives: "publish or consume".
func (r Role) String() string {
	var names []string
	for i, name := range roleNames {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// UnmarshalText takes one role's name, in any letter case.
func (r *Role) UnmarshalText(name []byte) error {
	i := slices.Index(roleNames, strings.ToLower(string(name)))
	if i < 0 {
		return fmt.Errorf("unknown role %q: use one of %s", name, strings.Join(roleNames, ", "))
	}
	*r = 1 << i
	return nil
}
