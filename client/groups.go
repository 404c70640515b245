package client

import (
	"context"
	"net/http"
	"time"
)

// Group is a Kafka consumer group: offsets on logs, and the members that read from them.
type Group struct {
	Name       string `json:"name"`
	State      string `json:"state" enum:"empty,joining,assigning,reconciling,stable"`
	Generation int32  `json:"generation"`
	Assignor   string `json:"assignor,omitempty" doc:"How its members divide partitions, such as range."`
	GroupLag
	Members []GroupMember `json:"members"`
	Offsets []GroupOffset `json:"offsets"`

	Protocol string `json:"protocol" enum:"classic,consumer" doc:"Kafka's group.protocol. It is consumer while any member's is."`
}

// GroupLag says how far a group is behind, in one partition or in all.
type GroupLag struct {
	Lag        int64   `json:"lag" doc:"Retained events that it has not committed past."`
	LagSeconds float64 `json:"lag_seconds" doc:"The age of the oldest of them."`
	Missed     int64   `json:"missed" doc:"Events that left the log before it committed past them, ever."`
}

// GroupMember is one consumer.
type GroupMember struct {
	ID         string             `json:"id"`
	InstanceID string             `json:"instance_id,omitempty" doc:"Set for a static member."`
	ClientID   string             `json:"client_id"`
	Host       string             `json:"host"`
	Partitions map[string][]int32 `json:"partitions,omitempty" doc:"What it is assigned, by topic."`
	Protocol   string             `json:"protocol" enum:"classic,consumer" doc:"Its group.protocol."`
}

// GroupPosition is the next offset that a group will read from a partition.
type GroupPosition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// GroupOffset is a committed position, beside the offsets that its partition holds.
type GroupOffset struct {
	GroupPosition
	CommittedAt time.Time `json:"committed_at"`
	Start       int64     `json:"start"`
	End         int64     `json:"end"`
	GroupLag
}

// GroupPage is one page of the list of groups.
type GroupPage struct {
	Groups []Group `json:"groups"`
	Next   string  `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// GroupReset moves a group's offsets. It needs exactly one of To and Offset.
type GroupReset struct {
	To         string  `json:"to,omitempty" doc:"earliest, latest, or a time of publishing by the server's clock."`
	Offset     *int64  `json:"offset,omitempty" minimum:"0" doc:"Moved into each partition's bounds if it is outside them."`
	Topic      string  `json:"topic,omitempty" doc:"With none, the group moves wherever it has an offset."`
	Partitions []int32 `json:"partitions,omitempty" doc:"With none, all of the topic's."`
	DryRun     bool    `json:"dry_run,omitempty"`

	Positions []GroupPosition `json:"positions,omitempty" doc:"What a dry run of this reset gave. The group goes there, even if the logs have grown since."`
}

// GroupPositions is where a reset put a group, or would put it.
type GroupPositions struct {
	Positions []GroupPosition `json:"positions"`
	DryRun    bool            `json:"dry_run"`
}

// Groups lists every group, by name.
func (c *Client) Groups(ctx context.Context) ([]Group, error) {
	return listAll(ctx, c, "/v1/groups", func(p GroupPage) ([]Group, string) { return p.Groups, p.Next })
}

// Group returns a group's members, offsets and lag.
func (c *Client) Group(ctx context.Context, name string) (Group, error) {
	return call[Group](ctx, c, http.MethodGet, Path("v1", "groups", name), nil)
}

// ResetGroup is refused while the group has members.
func (c *Client) ResetGroup(ctx context.Context, name string, reset GroupReset) (GroupPositions, error) {
	return call[GroupPositions](ctx, c, http.MethodPost, Path("v1", "groups", name, "reset"), reset)
}

// DeleteGroup removes a group's offsets. It is refused while the group has members.
func (c *Client) DeleteGroup(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, Path("v1", "groups", name), nil, nil)
}
