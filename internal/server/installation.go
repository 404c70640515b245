package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// installationFile is in the data directory. It is a file and not a row so that backups leave it
// out: a copy restored for staging must not resolve the original's alerts.
const installationFile = "WAYBILL_INSTALLATION"

// installationID is the same on every node and across restarts, and differs between stores.
func (s *Server) installationID() string {
	if c, ok := s.storage.(*clustered); ok {
		return c.databases.Main.ID()
	}
	path := filepath.Join(cmp.Or(s.Settings.Data, DefaultData), installationFile)
	stored, err := os.ReadFile(path)
	id := strings.TrimSpace(string(stored))
	if id != "" {
		return id
	}
	id = rand.Text()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = os.WriteFile(path, []byte(id+"\n"), 0o600)
	}
	if err != nil {
		// The server goes on, since a full disk is just what its alerts are for.
		s.Logger.Warn("the installation label of alerts will change at the next start: set alerts.installation", "error", err)
	}
	return id
}
