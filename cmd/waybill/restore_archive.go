package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"waybill/internal/admin"
	"waybill/internal/server"
	"waybill/internal/store/archive"
	"waybill/internal/store/continuous"
)

// archiveRestore is the flags of a restore that has no file.
type archiveRestore struct {
	at, from string
	list     bool
}

func (r *archiveRestore) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&r.at, "at", "", "restore the archive as of this `time`: RFC 3339, or a duration ago such as 2h (default: the latest)")
	cmd.Flags().StringVar(&r.from, "from", "", "`id` of the server to restore, if several share the archive")
	cmd.Flags().BoolVar(&r.list, "list", false, "only list the servers that have restore points in the archive")
}

func (r *archiveRestore) run(cmd *cobra.Command, settings *server.Settings, dryRun bool) error {
	if settings.Archive == "" {
		return misuse("FILE or --archive is missing")
	}
	at, err := admin.ParseTypedPoint(cmp.Or(r.at, "latest"), time.Now())
	if err != nil {
		return misuse("--at takes a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 2h")
	}
	ctx, out := cmd.Context(), newOutput(cmd)
	settings.NoOutbound = true
	bucket, err := settings.OpenArchive(ctx)
	if err != nil {
		return err
	}
	if r.list {
		return listBackedUpServers(cmd, bucket)
	}
	point, err := continuous.Find(ctx, bucket, r.from, at)
	if err != nil {
		return err
	}
	did := "Verified"
	var asOf time.Time
	bar := newProgressBar(cmd.ErrOrStderr(), "Reading", point.Bytes(), progressbar.OptionShowBytes(true))
	progress := func(bytes int64) { _ = bar.Add64(bytes) }
	if dryRun {
		asOf, err = point.Verify(ctx, progress)
	} else {
		did = "Restored"
		asOf, err = restorePoint(cmd, settings, point, progress)
	}
	if _ = bar.Close(); err != nil {
		return err
	}
	return out.show(map[string]any{"as_of": asOf.UTC(), "bytes": point.Bytes()}, func() {
		out.linef("%s the store as of %s, from %s", did, timestamp(asOf), bucket)
		out.linef("Events that are only in the archive were not read. To verify them, run waybill check --archive on the restored store.")
	})
}

func restorePoint(cmd *cobra.Command, settings *server.Settings, point *continuous.Point, progress func(int64)) (asOf time.Time, _ error) {
	only := flagOrVariable(cmd, "namespace")
	db, err := server.OpenToRestore(cmd.Context(), settings, only)
	if err != nil {
		return asOf, err
	}
	// A server that holds one namespace must not let go of the restore points of the others.
	if settings.Store == "" && only == "" {
		err = point.Bequeath(cmp.Or(settings.Data, server.DefaultData))
	}
	if err == nil {
		asOf, err = point.Restore(cmd.Context(), db, only, progress)
	}
	return asOf, errors.Join(err, db.Close())
}

func listBackedUpServers(cmd *cobra.Command, bucket *archive.Bucket) error {
	servers, err := continuous.Servers(cmd.Context(), bucket)
	if err != nil {
		return err
	}
	out := newOutput(cmd)
	return out.show(map[string]any{"servers": servers}, func() {
		if len(servers) == 0 {
			out.linef("There is no restore point in %s", bucket)
			return
		}
		table := out.table("SERVER", "HOST", "OLDEST", "LAST SEEN")
		for _, s := range servers {
			table.row(s.ID, s.Host, timestamp(s.Oldest), timestamp(s.LastSeen))
		}
	})
}
