package continuous

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive"
	"waybill/internal/store/tier"
)

// ErrNoPoint means the archive has no restore point for the time that was asked for.
var ErrNoPoint = errors.New("there is no restore point")

// Server is a store that has restore points in an archive. Its ID is as an Origin's.
type Server struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Oldest is its first restore point, and LastSeen the latest time at which it is known to have run.
	Oldest   time.Time `json:"oldest"`
	LastSeen time.Time `json:"last_seen"`

	dir       string
	born      time.Time
	ancestors []string
	snapshots []listedSnapshot
}

// Servers lists them, the one that was seen last first.
func Servers(ctx context.Context, bucket *archive.Bucket) ([]Server, error) {
	stores, err := subdirectories(ctx, bucket, "")
	if err != nil {
		return nil, err
	}
	servers := []Server{}
	for _, storeDir := range stores {
		dirs, err := subdirectories(ctx, bucket, storeDir+backupDir)
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			if server, err := describe(ctx, bucket, dir); err != nil {
				return nil, err
			} else if len(server.snapshots) > 0 {
				if len(dirs) == 1 {
					server.ID = storeOf(dir)
				}
				servers = append(servers, server)
			}
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return b.LastSeen.Compare(a.LastSeen) })
	return servers, nil
}

func subdirectories(ctx context.Context, bucket *archive.Bucket, dir string) (dirs []string, _ error) {
	err := bucket.ListDirectory(ctx, dir, func(o archive.Object) error {
		if strings.HasSuffix(o.Name, "/") {
			dirs = append(dirs, o.Name)
		}
		return nil
	})
	return dirs, err
}

func describe(ctx context.Context, bucket *archive.Bucket, dir string) (Server, error) {
	snapshots, err := listSnapshots(ctx, bucket, dir)
	if err != nil || len(snapshots) == 0 {
		return Server{}, err
	}
	beat, err := getDocument[heartbeat](ctx, bucket, dir+heartbeatName)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Server{}, err
	}
	server := Server{
		ID: strings.TrimSuffix(dir, "/"), Host: beat.Host, Oldest: snapshots[0].ready, LastSeen: later(beat.At, snapshots[len(snapshots)-1].ready),
		dir: dir, born: beat.Born, ancestors: beat.Ancestors, snapshots: snapshots,
	}
	// Commits are more frequent than heartbeats.
	err = bucket.List(ctx, dir+commitsDir, func(o archive.Object) error {
		_, last, err := parseSegmentName(path.Base(o.Name))
		server.LastSeen = later(server.LastSeen, last)
		return err
	})
	return server, err
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// choose takes the server that was seen last, if it is older than each of the others or replaced them. Otherwise it
// may be a trial copy, or one that was started on an empty disk after a loss, and only a person knows.
func choose(servers []Server, id string) (Server, error) {
	if id != "" {
		if i := slices.IndexFunc(servers, func(s Server) bool { return s.ID == id }); i >= 0 {
			return servers[i], nil
		}
		return Server{}, fmt.Errorf("%w of a server %q: --list shows those that have any", ErrNoPoint, id)
	}
	last := servers[0]
	for _, other := range servers[1:] {
		wasReplaced := slices.Contains(last.ancestors, other.dir) && !other.LastSeen.After(last.born)
		if !wasReplaced && !last.born.Before(other.born) {
			return Server{}, fmt.Errorf("servers %s and %s both have restore points here: see them with --list, and choose one with --from", other.ID, last.ID)
		}
	}
	return last, nil
}

// Point is a moment that can be restored.
type Point struct {
	// Server is the id of the one whose restore point it is.
	Server string
	// ErasedAt, unless it is zero, is when a copy of that server erased something that the point may hold.
	ErasedAt time.Time
	// Lost is the rows that were damaged when its snapshot was taken.
	Lost []Hole

	bucket *archive.Bucket
	// lineage is the directories of the chosen server's ancestors, and last its own.
	lineage []string
	// objects are the snapshot's parts and then its segments, in which commits after until do not count.
	objects      []archive.Object
	ready, until time.Time
	// needs, and which namespaces have rows, are known once the point has been read.
	needs   tier.NeedTracker
	hasRows map[string]bool
}

// Find returns the latest restore point that is not after a time, or the latest of all if that is zero.
// serverID may be empty.
func Find(ctx context.Context, bucket *archive.Bucket, serverID string, at time.Time) (*Point, error) {
	servers, err := Servers(ctx, bucket)
	if err != nil {
		return nil, err
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("%w in %s", ErrNoPoint, bucket)
	}
	server, err := choose(servers, serverID)
	if err != nil {
		return nil, err
	}
	p := &Point{bucket: bucket, lineage: append(slices.Clone(server.ancestors), server.dir), until: at}
	var snapshots []listedSnapshot
	for _, dir := range p.lineage {
		if i := slices.IndexFunc(servers, func(s Server) bool { return s.dir == dir }); i >= 0 {
			snapshots = append(snapshots, servers[i].snapshots...)
		}
	}
	for _, snapshot := range slices.Backward(snapshots) {
		if at.IsZero() || !snapshot.ready.After(at) {
			owner := servers[slices.IndexFunc(servers, func(s Server) bool { return s.dir == snapshot.dir })]
			if err := p.mindErasures(ctx, owner, server, serverID); err != nil {
				return nil, err
			}
			return p, p.plan(ctx, snapshot)
		}
	}
	return nil, fmt.Errorf("%w that early: the oldest is at %s. Earlier ones have expired, or were ended by an erasure",
		ErrNoPoint, snapshots[0].ready.UTC().Format(time.RFC3339Nano))
}

// mindErasures refuses a point that may hold what a copy has erased, unless its server was asked for by name, or
// has run since. That one is no predecessor, and has the data itself.
func (p *Point) mindErasures(ctx context.Context, owner, chosen Server, askedFor string) (err error) {
	p.Server = owner.ID
	if p.ErasedAt, err = lastErasure(ctx, p.bucket, owner.dir); err != nil || p.ErasedAt.IsZero() {
		return err
	}
	if owner.dir == chosen.dir && (askedFor != "" || owner.LastSeen.After(p.ErasedAt)) {
		return nil
	}
	return fmt.Errorf("%w for that time but one of server %s, which may hold what a copy of that server erased at %s. "+
		"To restore it all the same, add --from %s, and then erase those keys again", ErrNoPoint, owner.ID, p.ErasedAt.UTC().Format(time.RFC3339), owner.ID)
}

func (p *Point) plan(ctx context.Context, snapshot listedSnapshot) error {
	m, err := getDocument[manifest](ctx, p.bucket, snapshot.name)
	if err != nil {
		return err
	}
	if m.Format > store.FormatVersion {
		return fmt.Errorf("%w: the backup has format %d, and this program reads up to %d", store.ErrNewerFormat, m.Format, store.FormatVersion)
	}
	p.ready, p.Lost = snapshot.ready, m.lost()
	for i, size := range m.PartBytes {
		p.objects = append(p.objects, archive.Object{Name: partName(snapshot.dir, m.ID, i), Bytes: size})
	}
	next, reached, beyondHole, isEnough := m.First, p.ready, 0, false
	dir := chainDir(snapshot.dir, m.Chain)
	err = p.bucket.List(ctx, dir, func(o archive.Object) error {
		number, last, err := parseSegmentName(strings.TrimPrefix(o.Name, dir))
		switch {
		case err != nil || number < m.First || isEnough:
		case number == next:
			p.objects, next, reached = append(p.objects, o), next+1, later(reached, last)
			isEnough = !p.until.IsZero() && last.After(p.until)
		default:
			beyondHole++
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case next < m.End:
		return fmt.Errorf("segment %d is missing from %s%s, and the snapshot of %s needs it: try --at an earlier time",
			next, p.bucket, dir, p.ready.UTC().Format(time.RFC3339Nano))
	case beyondHole >= maxUploads && !p.until.Equal(reached):
		return fmt.Errorf("segment %d is missing from %s%s: the last restore point before it is --at %s", next, p.bucket, dir, reached.UTC().Format(time.RFC3339Nano))
	}
	return nil
}
