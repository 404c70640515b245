package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"waybill/internal/broker/damage"
	"waybill/internal/broker/encryption"
	"waybill/internal/broker/salvage"
	"waybill/internal/store"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
	"waybill/internal/store/tier"
)

// Loss is something that a salvage could not copy. It has no Namespace if it may be of any.
type Loss struct {
	Namespace string `json:"namespace,omitempty"`
	damage.Loss
}

// LostObjects says whether a salvage passes the objects that the archive has lost. Force is as in tier.WriteOff.
type LostObjects struct{ WriteOff, Force bool }

// Salvage copies all that can be read of the data directory into a new one, which appears only once it is whole.
func Salvage(ctx context.Context, settings *Settings, target string, objects LostObjects) ([]Loss, error) {
	source := cmp.Or(settings.Data, DefaultData)
	if settings.Store != "" {
		return nil, errors.New("--salvage reads a data directory, and not PostgreSQL")
	}
	target, err := vacantDirectory(source, target)
	if err != nil {
		return nil, err
	}
	job := salvageJob{objects: objects}
	if job.keys, err = settings.EncryptionKeys(); err != nil {
		return nil, err
	}
	if job.archive, err = settings.tierToRead(ctx); err != nil {
		return nil, err
	}
	work, err := os.MkdirTemp(filepath.Dir(target), filepath.Base(target)+".partial-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	scratch, copied := filepath.Join(work, "scratch"), filepath.Join(work, "copy")
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	if job.from, err = pebble.OpenWreck(source, scratch); err != nil {
		return nil, err
	}
	defer job.from.Close()
	if job.to, err = pebble.Open(copied, pebble.Options{}); err != nil {
		return nil, err
	}
	if err := continuous.Inherit(source, copied); err != nil {
		return nil, errors.Join(err, job.to.Close())
	}
	lost, err := job.run(ctx)
	if err := errors.Join(err, job.to.Close()); err != nil {
		return nil, err
	}
	for i := range lost {
		lost[i].Detail = strings.ReplaceAll(lost[i].Detail, scratch, source)
	}
	if err := os.Remove(target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return lost, os.Rename(copied, target)
}

// vacantDirectory returns the full path of target, which must be missing or empty, and outside source.
func vacantDirectory(source, target string) (string, error) {
	target, err := filepath.Abs(target)
	if err != nil {
		return "", err
	}
	if files, err := os.ReadDir(target); len(files) > 0 {
		return "", fmt.Errorf("%s is not empty: give --salvage a new directory", target)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	original, err := os.Stat(source)
	for dir := target; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, _ := os.Stat(dir); os.SameFile(info, original) {
			err = fmt.Errorf("%s is inside the data directory: give --salvage one outside it", target)
		}
	}
	return target, err
}

type salvageJob struct {
	from    *pebble.Wreck
	to      *pebble.DB
	keys    *encryption.Keys
	archive *tier.Archive
	objects LostObjects
}

func (j *salvageJob) run(ctx context.Context) (lost []Loss, _ error) {
	names, err := j.from.Namespaces(ctx)
	if err != nil {
		return nil, err
	}
	for _, detail := range j.from.Lost {
		lost = append(lost, Loss{Loss: damage.Loss{Detail: detail}})
	}
	for _, name := range names {
		losses, err := j.namespace(ctx, name)
		if errors.Is(err, tier.ErrUnreadable) && tier.SeemsLost(err) && !j.objects.WriteOff {
			return nil, fmt.Errorf("namespace %q: %w: check --archive, and put the object back or, if it is lost for good, add --write-off", name, err)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", backup.Describe(name), err)
		}
		for _, loss := range losses {
			lost = append(lost, Loss{name, loss})
		}
	}
	return lost, nil
}

func (j *salvageJob) namespace(ctx context.Context, name string) ([]damage.Loss, error) {
	from, err := j.from.Snapshot(ctx, name)
	if err != nil {
		return nil, err
	}
	source := salvage.Source{Store: from, KeysIn: func(hole store.Hole) [][]byte { return j.from.KeysIn(ctx, name, hole) }}
	defer func() { _ = source.Close() }()
	if err := backup.RequireWhole(ctx, from); err != nil && !errors.Is(err, store.ErrCorrupt) {
		return nil, err
	}
	var objects []damage.Loss
	if j.archive != nil {
		tiered, err := j.archive.Open(ctx, name, from)
		if err != nil {
			return nil, fmt.Errorf("read what it has in the archive: %w", err)
		}
		if tiered.BePatient(); j.objects.WriteOff {
			tiered.PassLost(j.objects.Force, func(url string) {
				objects = append(objects, damage.Loss{Detail: fmt.Sprintf("The object %s is missing or wrong, and was written off.", url)})
			})
		}
		source.Store, source.Spare = persistent{tiered}, tiered.Spare
	} else if err := tier.RequireLocal(ctx, from); err != nil && !errors.Is(err, store.ErrCorrupt) {
		return nil, err
	}
	to, err := j.to.Opener(name)(ctx)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	if name == store.GlobalNamespace {
		return salvage.Documents(ctx, source, to)
	}
	lost, err := salvage.Namespace(ctx, source, to, j.keys)
	return append(objects, lost...), err
}

// persistent keeps a short outage of the archive from ending a salvage of hours.
type persistent struct{ store.Store }

func (s persistent) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	for triesLeft := 5; ; triesLeft-- {
		found, err := s.Store.Scan(ctx, r)
		if !errors.Is(err, tier.ErrUnreadable) || triesLeft == 0 || ctx.Err() != nil {
			return found, err
		}
		time.Sleep(time.Second)
	}
}
