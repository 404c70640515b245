package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"waybill/internal/server"
	"waybill/internal/store/backup"
)

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the server's data to a file, while it runs",
		Long: `Copy every namespace, or the one named by --namespace, to FILE; - is standard output.

Each namespace is copied as it stood at one moment. The copy comes from the server at --server,
unless --data, --store or --config is given, in which case it is read straight from that store.
It holds events and push secrets unencrypted.`,
		Example: `  waybill backup monday.waybill
  waybill backup --data ./waybill-data before-upgrade.waybill`,
	}
	loadSettings := addSettingsFlags(cmd, "data", "store", "archive")
	force := cmd.Flags().Bool("force", false, "replace FILE if it exists")
	return local(cmd, func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if path == "-" && isTerminal(cmd.OutOrStdout()) {
			return misuse("a backup is not text: name a file, or redirect the output")
		}
		if _, err := os.Lstat(path); err == nil && !*force {
			return fmt.Errorf("%s exists: choose another name, or replace it with --force", path)
		}
		stream, err := openBackupStream(cmd, loadSettings)
		if err != nil {
			return withAdvice(err)
		}
		defer stream.Close()
		var manifest backup.Manifest
		// Verifying as it passes is what notices a server that stopped halfway.
		copyTo := func(w io.Writer) (err error) {
			bar := newProgressBar(cmd.ErrOrStderr(), "Copying", -1, progressbar.OptionShowBytes(true))
			defer bar.Close()
			manifest, err = backup.Verify(io.TeeReader(stream, io.MultiWriter(w, bar)))
			return err
		}
		if path == "-" {
			return copyTo(cmd.OutOrStdout())
		}
		if err := writeWholeFile(path, copyTo); err != nil {
			return fmt.Errorf("%s was not written: %w", path, err)
		}
		return showManifest(newOutput(cmd), manifest, "Backed up", "to "+path)
	})
}

func openBackupStream(cmd *cobra.Command, loadSettings func() (*server.Settings, error)) (io.ReadCloser, error) {
	if given := cmd.Flags().Changed; !given("data") && !given("store") && !given("config") {
		c, err := newClient(cmd)
		if err != nil {
			return nil, err
		}
		return c.Backup(cmd.Context())
	}
	settings, err := loadSettings()
	if err != nil {
		return nil, err
	}
	db, err := server.OpenToRead(cmd.Context(), settings)
	if err != nil {
		return nil, err
	}
	names, err := backup.Select(db, flagOrVariable(cmd, "namespace"))
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	r, w := io.Pipe()
	go func() {
		err := backup.WriteOffline(cmd.Context(), w, db, names)
		w.CloseWithError(errors.Join(err, db.Close()))
	}()
	return r, nil
}

// writeWholeFile leaves path either complete and durable, or as it was.
func writeWholeFile(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func showManifest(out *output, manifest backup.Manifest, did, where string) error {
	return out.show(manifest, func() {
		out.linef("%s %s, as of %s, %s", did, counted(len(manifest.Namespaces), "namespace"), timestamp(manifest.TakenAt), where)
		namespaces := out.table("NAMESPACE", "ROWS", "BYTES")
		for _, n := range manifest.Namespaces {
			namespaces.row(namespaceLabel(n.Name), n.Rows, n.Bytes)
		}
	})
}
