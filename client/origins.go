package client

import (
	"context"
	"net/http"
	"time"
)

// Origin is a server that this one was restored, salvaged or copied from, and that still has objects in the archive.
type Origin struct {
	ID             string    `json:"id" doc:"Its directory in the archive."`
	Since          time.Time `json:"since" doc:"When its copy first started."`
	Replaced       bool      `json:"replaced" doc:"An operator has said that it is gone for good, so this server will delete its objects."`
	NeededBytes    int64     `json:"needed_bytes" doc:"How much of its archived log this server has yet to copy."`
	MissingObjects int       `json:"missing_objects" doc:"How many of the objects that this server needs are gone."`
	MissingSince   time.Time `json:"missing_since,omitzero"`
	ErasedAt       time.Time `json:"erased_at,omitzero" doc:"When the copy last erased something that its objects may hold."`
	Waiting        string    `json:"waiting,omitempty" doc:"Why its objects are still there."`
}

// OriginList is the answer that lists them.
type OriginList struct {
	Origins []Origin `json:"origins"`
}

// Origins lists the servers that this one was made from, as of its last look at the archive.
func (c *Client) Origins(ctx context.Context) ([]Origin, error) {
	list, err := call[OriginList](ctx, c, http.MethodGet, Path("v1", "origins"), nil)
	return list.Origins, err
}

// ReplaceOrigin says that an origin is gone for good, and lets the server delete its objects. The server first
// listens for 15 s, and answers 409 if the origin is running.
func (c *Client) ReplaceOrigin(ctx context.Context, id string) (Origin, error) {
	return call[Origin](ctx, c, http.MethodPost, Path("v1", "origins", id, "replace"), nil)
}
