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
	options := s.ArchiveAccess
	options.ReadOnly = options.ReadOnly || s.NoOutbound
	return archive.Open(ctx, s.Archive, options)
}
