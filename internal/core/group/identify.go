package group

// liveMember is a member as a group of either type keeps it.
type liveMember interface {
	*member | *consumer
	ids() (memberID, instanceID string)
}

func (m *Member) ids() (memberID, instanceID string) { return m.ID, m.InstanceID }

// find goes by the instance id if there is one.
func find[M liveMember](members []M, memberID, instanceID string) M {
	for _, m := range members {
		if id, instance := m.ids(); (instanceID == "" && id == memberID) || (instanceID != "" && instance == instanceID) {
			return m
		}
	}
	return nil
}

// identify is find for a request that must be from the member's present process.
func identify[M liveMember](members []M, memberID, instanceID string) (M, error) {
	m := find(members, memberID, instanceID)
	if m == nil {
		return nil, ErrUnknownMember
	}
	if id, _ := m.ids(); id != memberID {
		return nil, ErrFenced
	}
	return m, nil
}
