package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"waybill/internal/server"
	"waybill/internal/store/backup"
)

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Load a backup into a data directory or database that holds no namespace",
		Long: `Load a backup into the store named by --data, --store or --config, which no server may be using.

The whole file is verified before anything is written. The store must hold no namespace, and other
files in its directory are left alone. With --namespace, only that namespace is restored, and only
it must be absent. A backup of either kind of store restores into either.

With --archive in place of a file, it restores a continuous backup: to the latest moment, or --at
a time. The exit status is 1 if the result lacks anything, such as objects of the archived log.
Try a restored copy with "waybill serve --no-outbound".`,
		Example: `  waybill restore --data ./restored monday.waybill
  waybill restore --store postgres://waybill@db/waybill monday.waybill
  waybill restore --dry-run monday.waybill
  waybill restore --data ./restored --archive s3://backups/waybill --at 2h`,
	}
	loadSettings := addSettingsFlags(cmd, "data", "store", "archive")
	var fromArchive archiveRestore
	fromArchive.addFlags(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "only verify the backup, and say what it holds")
	return local(cmd, func(cmd *cobra.Command, args []string) error {
		settings, err := loadSettings()
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return fromArchive.run(cmd, settings, *dryRun)
		}
		if fromArchive != (archiveRestore{}) || cmd.Flags().Changed("archive") {
			return misuse("--archive, --at, --from and --list are for a restore with no FILE")
		}
		manifest, err := readBackup(cmd, args[0], "Verifying", backup.Verify)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if *dryRun {
			return showManifest(newOutput(cmd), manifest, "Verified", "in "+args[0])
		}
		only := flagOrVariable(cmd, "namespace")
		db, err := server.OpenToRestore(cmd.Context(), settings, only)
		if err != nil {
			return err
		}
		manifest, err = readBackup(cmd, args[0], "Restoring", func(r io.Reader) (backup.Manifest, error) {
			return backup.Restore(cmd.Context(), db, r, manifest, only)
		})
		if err := errors.Join(err, db.Close()); err != nil {
			return err
		}
		return showManifest(newOutput(cmd), manifest, "Restored", "from "+args[0])
	})
}

// readBackup gives read the file, with progress, until Ctrl-C.
func readBackup(cmd *cobra.Command, path, doing string, read func(io.Reader) (backup.Manifest, error)) (backup.Manifest, error) {
	info, err := os.Stat(path)
	if err != nil {
		return backup.Manifest{}, errors.Unwrap(err)
	}
	if !info.Mode().IsRegular() {
		return backup.Manifest{}, errors.New("a restore reads its backup twice, so it needs a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return backup.Manifest{}, errors.Unwrap(err)
	}
	defer file.Close()
	defer context.AfterFunc(cmd.Context(), func() { _ = file.Close() })()
	bar := newProgressBar(cmd.ErrOrStderr(), doing, info.Size(), progressbar.OptionShowBytes(true))
	defer bar.Close()
	manifest, err := read(io.TeeReader(file, bar))
	if err != nil && cmd.Context().Err() != nil {
		err = context.Cause(cmd.Context())
	}
	return manifest, err
}
