package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/protocol/wire"
	"waybill/internal/store/backup"
)

const backupMediaType = "application/octet-stream"

func backupRoute(s *Server) {
	op := handleRaw(s, Route{
		Method: http.MethodGet, Path: "/v1/backup", ID: "backup", Summary: "Stream a backup of the caller's namespaces",
		Role: auth.Admin, Scope: AcrossNamespaces,
	}, s.streamBackup)
	op.Responses["200"] = &huma.Response{
		Description: "A file for waybill restore. If the backup fails halfway, the connection is cut.",
		Content:     map[string]*huma.MediaType{backupMediaType: {}},
	}
}

func (s *Server) streamBackup(_ http.ResponseWriter, r *http.Request, c *Caller) error {
	source, ok := s.config.Directory.(backup.Source)
	if !ok {
		return refuse(http.StatusNotFound, "this server's store cannot be backed up")
	}
	// The guard has checked the header against the user.
	only := r.Header.Get(wire.NamespaceHeader)
	if c.User.Namespace != auth.AllNamespaces {
		only = c.User.Namespace
	}
	names, err := backup.Select(source.Database(), only)
	if errors.Is(err, backup.ErrNoNamespace) {
		return refuse(http.StatusNotFound, "%v", err)
	} else if err != nil {
		s.logger.Error("backup failed", "error", err)
		return fmt.Errorf("%w: the store cannot be read", errs.ErrUnavailable)
	}
	s.logger.Info("backup started", "user", c.User, "namespaces", len(names))
	// A backup goes out as it is read.
	w := c.reply.Unwrap()
	w.Header().Set("Content-Type", backupMediaType)
	if err := backup.Write(r.Context(), steadyWriter{w}, source.Database(), names); err != nil {
		s.logger.Warn("backup failed", "error", err)
		// The file's end says why. Cutting the connection also tells a caller that only saves it.
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	return nil
}

// steadyWriter limits each write and not the whole, so a backup may take hours but a stalled
// reader cannot hold its snapshot open.
type steadyWriter struct{ http.ResponseWriter }

func (w steadyWriter) Write(b []byte) (int, error) {
	limitWrite(w.ResponseWriter)
	return w.ResponseWriter.Write(b)
}
