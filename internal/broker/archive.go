package broker

import (
	"context"

	"waybill/internal/store"
	"waybill/internal/store/tier"
)

// withArchive puts the archive, if there is one, behind the stores that open gives. opened is told of each.
func withArchive(open store.Opener, archive *tier.Archive, namespace string, opened func(*tier.Store)) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		s, err := open(ctx)
		if err != nil {
			return nil, err
		}
		var tiered *tier.Store
		if archive == nil {
			if err = tier.RequireLocal(ctx, s); err == nil {
				return s, nil
			}
		} else if tiered, err = archive.Open(ctx, namespace, s); err == nil {
			opened(tiered)
			return tiered, nil
		}
		_ = s.Close() // It has had no commit.
		return nil, err
	}
}
