package admin

import (
	"context"
	"fmt"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/log"
)

const writeOff audit.Verb = "write-off"

// WriteOffObject gives up an object that the archive has lost for good.
func (o Operator) WriteOffObject(ctx context.Context, r client.WriteOff) (client.ObjectLoss, error) {
	loss, err := o.Namespace.Logs.WriteOffObject(context.WithoutCancel(ctx), log.WriteOff{URL: r.Object, Force: r.Force, DryRun: r.DryRun})
	if err == nil && !r.DryRun {
		action := audit.On(writeOff, "object", r.Object)
		if action.Detail = fmt.Sprintf("%d chunks with %d bytes of %s", loss.Chunks, loss.Bytes, loss.Place); r.Force {
			action.Detail += ", forced"
		}
		o.Record(ctx, action)
	}
	return client.ObjectLoss{Object: r.Object, Place: loss.Place, Chunks: loss.Chunks, Bytes: loss.Bytes}, err
}
