package server

import (
	"context"

	"waybill/internal/store/archive"
)

// OpenArchive returns nil if the settings name none. It sends no request.
func (s *Settings) OpenArchive(ctx context.Context) (*archive.Bucket, error) {
	if s.Archive == "" {
		return nil, nil
	}
	return archive.Open(ctx, s.Archive, s.ArchiveAccess)
}
