package dashboard

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"
)

// serveStatic needs no user, so that a refusal can be styled too. A browser checks its copy of a
// file each time, and so never mixes two versions of the program.
func serveStatic(w http.ResponseWriter, r *http.Request) {
	content, err := files.ReadFile(r.URL.Path[1:])
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, r.URL.Path, time.Time{}, bytes.NewReader(content))
}
