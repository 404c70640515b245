package kafka

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
)

const (
	shareGroupType = "share"
	// The member epochs with which a heartbeat joins and leaves, and the session epochs that open and close.
	shareOpens, shareCloses = 0, -1
)

// shareGroups holds the little of share groups that is not their subscriptions: who is in them, and their
// sessions. None of it is stored. After a restart the members are told that they are unknown, and join again.
//
// Lock order: a liveShareGroup or a shareSession, then this or the engine.
type shareGroups struct {
	mu       sync.Mutex
	live     map[groupKey]*liveShareGroup
	sessions map[shareSessionKey]*shareSession
}

type liveShareGroup struct {
	// occupied can be read without waiting for a change to the group that is on its way to disk.
	occupied atomic.Bool

	mu      sync.Mutex
	members group.Share
	timer   *time.Timer
	// retired says that this is no longer the entry for the group.
	retired bool
}

// with runs use on a group, alone, so that nobody joins while its settings or offsets change.
func (s *shareGroups) with(key groupKey, use func(*group.Share) error) error {
	l := s.lock(key)
	defer l.mu.Unlock()
	err := use(&l.members)
	due := l.members.Expire(time.Now())
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.occupied.Store(!due.IsZero()); !due.IsZero() {
		l.timer = time.AfterFunc(time.Until(due), func() { _ = s.with(key, func(*group.Share) error { return nil }) })
		return err
	}
	l.retired = true
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.live, key)
	return err
}

func (s *shareGroups) lock(key groupKey) *liveShareGroup {
	for {
		s.mu.Lock()
		l := s.live[key]
		if l == nil {
			l = &liveShareGroup{}
			s.live[key] = l
		}
		s.mu.Unlock()

		if l.mu.Lock(); !l.retired {
			return l
		}
		l.mu.Unlock()
	}
}

func (s *shareGroups) stateOf(key groupKey) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.live[key]; l != nil && l.occupied.Load() {
		return stateNames[group.Stable]
	}
	return stateNames[group.Empty]
}

func (r *request) shareKey(name string) groupKey {
	return groupKey{engine: r.ns.engine, store: r.ns.Groups, name: name}
}

func (r *request) inShareGroup(name string, anyOf auth.Role, use func(*group.Share) error) error {
	if err := cmp.Or(r.checkShareGroup(anyOf, name), catalog.ValidateName("group", name)); err != nil {
		return err
	}
	return r.shares.with(r.shareKey(name), use)
}

// inEmptyShareGroup is for an admin's change, which Kafka allows only while nobody consumes.
func (r *request) inEmptyShareGroup(name string, change func() error) error {
	return r.inShareGroup(name, auth.Admin, func(g *group.Share) error {
		if g.Size() > 0 {
			return refuse(kerr.NonEmptyGroup, "share group %q has members: stop its consumers first", name)
		}
		return change()
	})
}

// onlyShareGroup passes on a subscription that has been looked up, if it is a share group.
func onlyShareGroup(s catalog.Subscription, err error) (catalog.Subscription, error) {
	if err == nil && !s.ShareGroup {
		err = errNameTaken(s.Name)
	}
	return s, err
}

func errNameTaken(name string) error {
	return refuse(kerr.GroupIDNotFound, "%q is a subscription that is not a share group: choose another group.id", name)
}

func (r *request) isShareGroup(name string) bool {
	_, err := onlyShareGroup(r.ns.Subscriptions.Settings(name))
	return err == nil
}

// makeShareGroup returns a share group with its bindings, and makes it if the name is free.
func (r *request) makeShareGroup(name string) (catalog.Subscription, error) {
	s, err := onlyShareGroup(r.ns.Subscriptions.Get(name))
	if !errors.Is(err, errs.ErrNotFound) {
		return s, err
	}
	if _, err := r.ns.Groups.Get(r.working, name); !errors.Is(err, errs.ErrNotFound) {
		return s, cmp.Or(err, refuse(kerr.GroupIDNotFound, "group %q is not a share group", name))
	}
	configs, err := r.storedGroupConfigs(name)
	if err != nil {
		return s, err
	}
	return r.ns.Subscriptions.PutSettings(r.working, name, func(s *catalog.Subscription, exists bool) error {
		if exists {
			return errNameTaken(name)
		}
		*s = catalog.NewShareGroup(name)
		for config := range configs {
			configs.apply(config, s)
		}
		return nil
	})
}

func boundTopics(s *catalog.Subscription) map[string]bool {
	bound := make(map[string]bool, len(s.Bindings))
	for _, b := range s.Bindings {
		bound[b.Topic] = true
	}
	return bound
}

func (r *request) shareGroupHeartbeat(req *kmsg.ShareGroupHeartbeatRequest, resp *kmsg.ShareGroupHeartbeatResponse) {
	err := cmp.Or(r.checkShareGroup(auth.Consume, req.GroupID), checkShareHeartbeat(req), r.checkTopics(auth.Consume, req.SubscribedTopicNames))
	if err == nil {
		err = r.inShareGroup(req.GroupID, auth.Consume, func(g *group.Share) error { return r.takeShareHeartbeat(g, req, resp) })
	}
	if errors.Is(err, kerr.GroupIDNotFound) && req.MemberEpoch == shareOpens {
		// Clients try again without a word, so this is the only place where anyone is told.
		r.cfg.Logger.Warn("a share consumer cannot join", "namespace", r.ns.Name(), "group", req.GroupID, "reason", err)
	}
	if errors.Is(err, group.ErrShareEpoch) {
		err = refuse(kerr.FencedMemberEpoch, "%v", err)
	}
	if resp.ErrorCode, resp.ErrorMessage = groupCodes.explain(err); err == nil {
		resp.MemberID = &req.MemberID
	}
}

func checkShareHeartbeat(req *kmsg.ShareGroupHeartbeatRequest) error {
	switch {
	case req.GroupID == "" || req.MemberID == "" || req.RackID != nil && *req.RackID == "":
		return refuse(kerr.InvalidRequest, "a group id, a member id or a rack cannot be empty")
	case max(len(req.MemberID), len(text(req.RackID))) > maxLabelBytes:
		return refuse(kerr.InvalidRequest, "a member id or a rack has at most %d bytes", maxLabelBytes)
	case req.MemberEpoch < shareCloses:
		return refuse(kerr.InvalidRequest, "%d is no member epoch", req.MemberEpoch)
	case req.MemberEpoch == shareOpens && len(req.SubscribedTopicNames) == 0:
		return refuse(kerr.InvalidRequest, "a member must name its topics when it joins")
	}
	return nil
}

func (r *request) takeShareHeartbeat(g *group.Share, req *kmsg.ShareGroupHeartbeatRequest, resp *kmsg.ShareGroupHeartbeatResponse) error {
	if req.MemberEpoch != shareOpens && !g.Has(req.MemberID) {
		_, err := onlyShareGroup(r.ns.Subscriptions.Settings(req.GroupID))
		return cmp.Or(err, group.ErrUnknownMember)
	}
	if req.MemberEpoch == shareCloses {
		resp.MemberEpoch = shareCloses
		return g.Leave(req.MemberID)
	}
	member, err := g.Admit(group.ShareMember{
		ID: req.MemberID, Epoch: req.MemberEpoch, Topics: req.SubscribedTopicNames,
		Rack: text(req.RackID), ClientID: clip(r.clientID, maxLabelBytes), Host: r.host(),
	})
	if err != nil {
		return err
	}
	s, err := r.makeShareGroup(req.GroupID)
	if err != nil {
		return err
	}
	if member.Assignment, err = r.bindSharedTopics(&s, member.Topics); err != nil {
		return err
	}
	configs := configsIn(&s)
	epoch, news := g.Beat(member, time.Now().Add(configs.duration(shareSessionTimeout)))
	resp.MemberEpoch, resp.HeartbeatIntervalMillis = epoch, int32(configs.number(shareHeartbeatInterval))
	if news || req.SubscribedTopicNames != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range member.Assignment {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.UID, Partitions: everyPartition(t.Partitions)})
		}
	}
	return nil
}

// bindSharedTopics returns those of the topics that exist, once the group is bound to each.
func (r *request) bindSharedTopics(s *catalog.Subscription, names []string) (topics []group.SharedTopic, _ error) {
	bound := boundTopics(s)
	for _, name := range names {
		t, err := r.topicFor(topicRef{name: name}, auth.Consume)
		if err == nil && !bound[name] {
			var starts map[int32]int64
			if starts, err = r.firstOffsets(s, name); err == nil {
				err = r.ns.Subscriptions.Seek(r.working, s.Name, name, starts)
			}
		}
		if err == nil {
			topics = append(topics, group.SharedTopic{Name: name, UID: t.UID, Partitions: t.Partitions})
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
	}
	return topics, nil
}

func everyPartition(count int) []int32 {
	all := make([]int32, count)
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

func (r *request) shareGroupDescribe(req *kmsg.ShareGroupDescribeRequest, resp *kmsg.ShareGroupDescribeResponse) {
	for _, name := range distinct(req.GroupIDs, itself) {
		out := kmsg.NewShareGroupDescribeResponseGroup()
		out.GroupID = name
		out.ErrorCode, out.ErrorMessage = groupCodes.explain(r.inShareGroup(name, seesGroups, func(g *group.Share) error {
			if _, err := onlyShareGroup(r.ns.Subscriptions.Settings(name)); err != nil {
				return err
			}
			out.GroupState, out.GroupEpoch, out.AssignmentEpoch, out.Assignor = r.shares.stateOf(r.shareKey(name)), g.Epoch(), g.Epoch(), "simple"
			out.Members = describeShareMembers(g.Members())
			return nil
		}))
		resp.Groups = append(resp.Groups, out)
	}
}

func describeShareMembers(members []*group.ShareMember) []kmsg.ShareGroupDescribeResponseGroupMember {
	partitions := everyPartition(catalog.MaxPartitions)
	return lists.Map(members, func(m *group.ShareMember) kmsg.ShareGroupDescribeResponseGroupMember {
		out := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.ID, RackID: nullIfEmpty(m.Rack), MemberEpoch: m.Epoch, ClientID: m.ClientID, ClientHost: "/" + m.Host, SubscribedTopicNames: m.Topics,
		}
		for _, t := range m.Assignment {
			out.Assignment.TopicPartitions = append(out.Assignment.TopicPartitions,
				kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: t.UID, Topic: t.Name, Partitions: partitions[:t.Partitions]})
		}
		return out
	})
}

func (r *request) listShareGroups() ([]kmsg.ListGroupsResponseGroup, error) {
	all, err := r.ns.Subscriptions.List()
	all = slices.DeleteFunc(all, func(s catalog.Subscription) bool { return !s.ShareGroup })
	return lists.Map(all, func(s catalog.Subscription) kmsg.ListGroupsResponseGroup {
		return kmsg.ListGroupsResponseGroup{Group: s.Name, ProtocolType: shareGroupType, GroupType: shareGroupType, GroupState: r.shares.stateOf(r.shareKey(s.Name))}
	}), err
}

func (r *request) deleteGroupOfAnyType(name string) error {
	if !r.isShareGroup(name) {
		return r.ns.admin.DeleteGroup(r.working, name)
	}
	return r.inEmptyShareGroup(name, func() error {
		_, err := r.ns.admin.DeleteSubscription(r.working, name, delivery.DeleteGuard{}, nil)
		return err
	})
}
