package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const mebibyte = 1 << 20

// cpuTime is the user and system time that a process has used so far.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// The command's name may hold spaces, so fields are counted from its closing bracket.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	const userField, systemField, tick = 11, 12, 10 * time.Millisecond
	var total time.Duration
	for _, i := range []int{userField, systemField} {
		ticks, err := strconv.Atoi(fields[i])
		if err != nil {
			return 0, err
		}
		total += time.Duration(ticks) * tick
	}
	return total, nil
}

// residentMiB is a process's memory now, and peakResidentMiB the most it has had.
func residentMiB(pid int) (float64, error)     { return statusMiB(pid, "VmRSS:") }
func peakResidentMiB(pid int) (float64, error) { return statusMiB(pid, "VmHWM:") }

func statusMiB(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, rest, _ := strings.Cut(string(status), field)
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024, err
}

// diskMiB is the size of the files in a directory that may be changing.
func diskMiB(dir string) (total float64, _ error) {
	err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil {
			total += float64(info.Size()) / mebibyte
		}
		return err
	})
	return total, err
}

// cpuDuring is the CPU time that a process uses while work runs.
func cpuDuring(pid int, work func() error) (time.Duration, error) {
	before, err := cpuTime(pid)
	if err == nil {
		err = work()
	}
	if err != nil {
		return 0, err
	}
	after, err := cpuTime(pid)
	return after - before, err
}

// rateAndCPU times work on that many messages, and says what the server and its clients spent on them.
func rateAndCPU(pid, messages int, work func() error) (figures, error) {
	var server time.Duration
	began := time.Now()
	clients, err := cpuDuring(os.Getpid(), func() (err error) {
		server, err = cpuDuring(pid, work)
		return err
	})
	millions := float64(messages) / 1e6
	return figures{
		perSecond:     float64(messages) / time.Since(began).Seconds(),
		cpuPerMillion: server.Seconds() / millions, clientCPUPerMillion: clients.Seconds() / millions,
	}, err
}

// awaitIdle waits until a process uses at most a tenth of a core, or until it has had ten seconds to.
func awaitIdle(ctx context.Context, pid int) error {
	const look, looks = 200 * time.Millisecond, 50
	for range looks {
		if used, err := cpuDuring(pid, func() error { return rest(ctx, look) }); err != nil || used <= look/10 {
			return err
		}
	}
	return nil
}

// rest leaves the servers alone.
func rest(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
