package faults_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"waybill/interop/history"
	"waybill/interop/workload"
)

// searchForErased reads every file that a server has left, and every object in its archive, for the keys whose erasure is done.
func searchForErased(m *machine, l *workload.Load) (searched int) {
	keys := l.Erased()
	if len(keys) == 0 {
		return 0
	}
	search := func(name string, content []byte) {
		searched++
		for _, key := range keys {
			if bytes.Contains(content, workload.TraceOf(key)) {
				l.Find(history.Remnant{Key: key, Where: name})
			}
		}
	}
	// After a failed sync there are several views of the directory.
	for _, dir := range []string{m.data(), m.data() + syncedSuffix} {
		files, err := os.ReadDir(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			must(m.t, err)
		}
		for _, file := range files {
			content, err := os.ReadFile(filepath.Join(dir, file.Name()))
			must(m.t, err)
			search(filepath.Join(filepath.Base(dir), file.Name())+" after "+m.logName(), content)
		}
	}
	if m.archive != nil {
		for name, content := range m.archive.Objects() {
			search(name+" after "+m.logName(), content)
		}
	}
	return searched
}
