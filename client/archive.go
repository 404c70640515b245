package client

import (
	"context"
	"net/http"
)

// WriteOff asks to give up an object that the archive has lost for good.
type WriteOff struct {
	Object string `json:"object" doc:"The object's URL, as the alert archive_failing gives it."`
	Force  bool   `json:"force,omitempty" doc:"Go ahead although no older object shows that this is the right archive."`
	DryRun bool   `json:"dry_run,omitempty" doc:"Only say what would be lost."`
}

// ObjectLoss is what goes with an object.
type ObjectLoss struct {
	Object string `json:"object"`
	Place  string `json:"place" doc:"The topic and partition, in words."`
	Chunks int    `json:"chunks" doc:"The chunks of events that are lost. It is zero for a part of a key index, and for a copy of what is still in the store."`
	Bytes  int64  `json:"bytes" doc:"Their size."`
}

// WriteOffObject has the server read an object again and, if it is missing or wrong, give up the events that only it held.
func (c *Client) WriteOffObject(ctx context.Context, w WriteOff) (loss ObjectLoss, _ error) {
	err := c.Do(ctx, http.MethodPost, Path("v1", "archive", "write-off"), w, &loss)
	return loss, err
}
