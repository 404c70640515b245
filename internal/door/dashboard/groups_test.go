package dashboard

import (
	"net/http"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
	"waybill/internal/event"
)

func TestAGroupShowsItsLagAndIsResetOnceItsMembersHaveGone(t *testing.T) {
	s := newSite(t)
	s.get("groups").says(http.StatusOK, "No groups yet")

	const name, query = "<b>billing", "?name=%3Cb%3Ebilling"
	sure(s.ns.Publish(t.Context(), broker.Publication{Topic: "shipments", HasPartition: true, Events: make([]event.Event, 9)}))
	sure(s.ns.Groups.BeginCommitOffsets(t.Context(), name, groups.Position{TopicPartition: groups.TopicPartition{Topic: "shipments"}, Offset: 2}))
	sure(s.ns.Logs.Truncate(t.Context(), "shipments", 0, 5))
	sure(s.ns.Groups.BeginSetRoster(t.Context(), name, group.Roster{State: group.Stable, Members: []group.Member{
		{ID: "worker-1", Partitions: map[string][]int32{"shipments": {0, 1}}},
	}}))
	s.advance(time.Minute)

	s.get("groups").says(http.StatusOK, "stable 1 4 1m 3").omits(name)
	s.get("group"+query).says(http.StatusOK, "4 records behind", "missed 3 records", "worker-1", "shipments [0 1]").omits(name)
	s.get("reset-group"+query+"&to=latest").says(http.StatusConflict, "stop its consumers")

	sure(s.ns.Groups.BeginSetRoster(t.Context(), name, group.Roster{State: group.Empty}))
	s.get("reset-group"+query+"&to=earliest").says(http.StatusOK, "shipments 0 2 5")
	s.get("reset-group"+query+"&to=latest").confirm("reset-group").says(http.StatusOK, "The offsets are reset", "0 records behind", "missed 3 records")
	s.get("activity").says(http.StatusOK, "to the latest")
}
