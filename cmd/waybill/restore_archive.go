package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"waybill/internal/admin"
	"waybill/internal/server"
	"waybill/internal/store/archive"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/tier"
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
	ctx := cmd.Context()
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
	result := restoreResult{Server: point.Server, Bytes: point.Bytes(), ErasedAt: point.ErasedAt}
	var asOf time.Time
	only := flagOrVariable(cmd, "namespace")
	bar := newProgressBar(cmd.ErrOrStderr(), "Reading", point.Bytes(), progressbar.OptionShowBytes(true))
	progress := func(bytes int64) { _ = bar.Add64(bytes) }
	if dryRun {
		asOf, err = point.Verify(ctx, only, progress)
	} else {
		asOf, err = restorePoint(cmd, settings, point, progress)
	}
	if _ = bar.Close(); err != nil {
		return err
	}
	isLeftOut := func(namespace string) bool { return only != "" && namespace != only }
	needs := slices.DeleteFunc(point.Needs(), func(n tier.Need) bool { return isLeftOut(n.Namespace) })
	result.AsOf, result.LogObjects = asOf.UTC(), len(needs)
	result.Lost = slices.DeleteFunc(point.Lost, func(h continuous.Hole) bool { return isLeftOut(h.Namespace) })
	if result.Missing, err = continuous.Missing(ctx, bucket, needs); err != nil {
		return err
	}
	for i := range result.Missing {
		result.Missing[i].Name = bucket.String() + result.Missing[i].Name
	}
	out := newOutput(cmd)
	if err := out.show(result, func() { result.print(out, bucket, dryRun, only) }); err != nil {
		return err
	}
	if !point.ErasedAt.IsZero() {
		cmd.PrintErrf("Warning: a copy of server %s erased events at %s, and this restore point may hold them. Erase those keys again.\n", point.Server, timestamp(point.ErasedAt))
	}
	return result.shortfall(dryRun)
}

// restoreResult is what a restore from the archive gave, or would give.
type restoreResult struct {
	AsOf       time.Time         `json:"as_of"`
	Bytes      int64             `json:"bytes"`
	Server     string            `json:"server"`
	ErasedAt   time.Time         `json:"erased_at,omitzero"`
	LogObjects int               `json:"log_objects"`
	Missing    []tier.Need       `json:"missing_objects,omitempty"`
	Lost       []continuous.Hole `json:"lost_rows,omitempty"`
}

func (r restoreResult) print(out *output, bucket *archive.Bucket, dryRun bool, only string) {
	did, what := "Restored", "the store"
	if dryRun {
		did = "Verified"
	}
	if only != "" {
		what = "only " + backup.Describe(only)
	}
	out.linef("%s %s as of %s, from %s", did, what, timestamp(r.AsOf), bucket)
	if r.LogObjects > 0 && len(r.Missing) == 0 {
		out.linef("The archive has the %s of log that it needs. To read them too, run waybill check --archive on the restored store.", counted(r.LogObjects, "object"))
	}
	for _, n := range r.Missing {
		out.linef("Missing from namespace %s: %s, of %d bytes", n.Namespace, n.Name, n.Bytes)
	}
	for _, h := range r.Lost {
		out.linef("Lost in namespace %s: the rows from key %x up to key %x", namespaceLabel(h.Namespace), h.From, h.To)
	}
	if id, _, _ := strings.Cut(r.Server, "/"); !dryRun && only == "" {
		out.linef("If server %s is gone for good, start the restored one and then run: waybill origin replace %s", id, id)
	}
}

func (r restoreResult) shortfall(dryRun bool) error {
	subject := "the store was restored, but it lacks"
	if dryRun {
		subject = "the restore point lacks"
	}
	var missing, lost error
	if len(r.Missing) > 0 {
		missing = fmt.Errorf("%s %d of the %s of its archived log, which are gone or have another size: put them back, or their events cannot be read",
			subject, len(r.Missing), counted(r.LogObjects, "object"))
	}
	if len(r.Lost) > 0 {
		lost = fmt.Errorf("%s rows that were damaged on the server's disk: an earlier --at may have them, or else run waybill check --salvage on the restored directory", subject)
	}
	return errors.Join(missing, lost)
}

func restorePoint(cmd *cobra.Command, settings *server.Settings, point *continuous.Point, progress func(int64)) (asOf time.Time, _ error) {
	only := flagOrVariable(cmd, "namespace")
	db, err := server.OpenToRestore(cmd.Context(), settings, only)
	if err != nil {
		return asOf, err
	}
	// Unmarked, a restore that failed at its first object would leave an empty store that passes for the lost one.
	if only == "" {
		err = backup.MarkUnfinished(cmd.Context(), db)
	}
	// The restore points of a whole server do not come before those of one that holds a single namespace of it.
	if err == nil && settings.Store == "" && only == "" {
		err = point.Bequeath(cmp.Or(settings.Data, server.DefaultData))
	}
	if err == nil {
		asOf, err = point.Restore(cmd.Context(), db, only, progress)
	}
	if err == nil {
		err = server.NoteOrigins(cmd.Context(), db, point.Stores(), only != "")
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
