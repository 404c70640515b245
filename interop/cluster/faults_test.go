package cluster_test

import (
	"slices"
	"syscall"
	"time"

	"waybill/interop/harness"
)

// fault breaks a healthy cluster, and returns once nothing but the nodes themselves stands in the way of service.
type fault struct {
	name   string
	strike func(r *rig, owner *harness.Waybill) outage
}

// outage is what a fault has left.
type outage struct {
	// since is when the stated time began to run. Zero means when the strike returned.
	since time.Time
	// wait is what the docs allow beside statedMargin: a lease, or the time that a silent host is given.
	wait time.Duration
	// gone are the nodes that are of no use until the repair.
	gone   fleet
	repair func()
}

var (
	ownerKilled = fault{"the owner is killed", func(r *rig, owner *harness.Waybill) outage { return r.kill(owner) }}
	ownerFrozen = fault{"the owner is frozen", func(r *rig, owner *harness.Waybill) outage { return r.freeze(owner) }}

	ownerCutOff = fault{"the owner's link is cut in a commit", func(r *rig, owner *harness.Waybill) outage {
		link := r.cutInACommit(owner)
		return outage{wait: r.lease, gone: fleet{owner}, repair: func() {
			awaitRefusals(r.t, owner)
			link.restore()
		}}
	}}

	ownerStopped = fault{"the owner gets SIGTERM", func(r *rig, owner *harness.Waybill) outage {
		owner.Signal(syscall.SIGTERM)
		return outage{gone: fleet{owner}, repair: func() {
			must(r.t, owner.Wait())
			r.restart(owner)
		}}
	}}

	databaseCrashed = fault{"PostgreSQL crashes and is back", func(r *rig, _ *harness.Waybill) outage {
		r.hosts[r.primary].Crash()
		awaitRefusals(r.t, r.nodes...)
		// Some outages outlast every lease.
		time.Sleep(r.upTo(1500 * time.Millisecond))
		must(r.t, r.hosts[r.primary].Start(r.t.Context()))
		return outage{}
	}}

	primaryCrashed = fault{"the primary crashes and its standby is promoted", func(r *rig, _ *harness.Waybill) outage {
		r.hosts[r.primary].Crash()
		r.promote()
		return outage{repair: r.replaceStandby}
	}}

	primaryVanished = fault{"the primary goes silent and its standby is promoted", func(r *rig, owner *harness.Waybill) outage {
		r.cutInACommit(owner)
		for _, links := range r.links {
			links[r.primary].cut()
		}
		r.hosts[r.primary].Crash()
		r.promote()
		return outage{wait: connectTimeout, repair: r.replaceStandby}
	}}
)

// faults are those of the soak.
var faults = []fault{
	ownerKilled, ownerFrozen, ownerCutOff, ownerStopped, databaseCrashed, primaryCrashed, primaryVanished,

	{"the owner is killed in a commit and restarted", func(r *rig, owner *harness.Waybill) outage {
		link := r.cutInACommit(owner)
		owner.Kill()
		link.restore()
		r.restart(owner)
		return outage{}
	}},

	{"the owner is frozen for about a lease", func(r *rig, owner *harness.Waybill) outage {
		owner.Signal(syscall.SIGSTOP)
		time.Sleep(r.lease/2 + r.upTo(r.lease))
		owner.Signal(syscall.SIGCONT)
		return outage{}
	}},

	{"the owner is lost, and then its heir", func(r *rig, owner *harness.Waybill) outage {
		first := r.killOrFreeze(owner)
		others, heir := r.nodes.without(owner), -1
		eventually(r.t, "the namespace has an heir", func() bool {
			name := r.ownerSeenBy(r.t.Context(), others[0])
			heir = slices.IndexFunc(others, func(node *harness.Waybill) bool { return node.HTTP == name })
			return heir >= 0
		})
		second := r.killOrFreeze(others[heir])
		return outage{since: second.since, wait: r.lease, gone: fleet{owner, others[heir]}, repair: func() { first.repair(); second.repair() }}
	}},

	{"another node is killed or frozen", func(r *rig, owner *harness.Waybill) outage {
		lost := r.killOrFreeze(r.nodes.without(owner)[r.random.IntN(2)])
		lost.wait = 0
		return lost
	}},

	{"every node is killed and restarted", func(r *rig, owner *harness.Waybill) outage {
		for _, node := range r.nodes {
			node.Kill()
		}
		r.restart(append(r.nodes.without(owner), owner)...)
		return outage{}
	}},

	{"the owner's link loses its connections in a commit", func(r *rig, owner *harness.Waybill) outage {
		link := r.cutInACommit(owner)
		link.forget()
		return outage{repair: link.closeForgotten}
	}},

	{"PostgreSQL is restarted", func(r *rig, _ *harness.Waybill) outage {
		r.hosts[r.primary].Stop()
		must(r.t, r.hosts[r.primary].Start(r.t.Context()))
		return outage{}
	}},

	{"the primary is stopped and its standby promoted", func(r *rig, _ *harness.Waybill) outage {
		r.hosts[r.primary].Stop()
		r.promote()
		return outage{repair: r.replaceStandby}
	}},
}

func (r *rig) upTo(most time.Duration) time.Duration {
	return time.Duration(r.random.Int64N(int64(most)))
}

func (r *rig) kill(node *harness.Waybill) outage {
	since := time.Now()
	node.Kill()
	return outage{since: since, wait: r.lease, gone: fleet{node}, repair: func() { r.restart(node) }}
}

func (r *rig) freeze(node *harness.Waybill) outage {
	node.Signal(syscall.SIGSTOP)
	return outage{since: time.Now(), wait: r.lease, gone: fleet{node}, repair: func() { node.Signal(syscall.SIGCONT) }}
}

func (r *rig) killOrFreeze(node *harness.Waybill) outage {
	if r.random.IntN(2) == 0 {
		return r.kill(node)
	}
	return r.freeze(node)
}

// commitMarker begins the name of a statement that the driver was told to prepare, as only a commit's are.
const commitMarker = "stmt_"

// cutInACommit silences a node's link to the primary so that a commit is lost, or only its answer.
func (r *rig) cutInACommit(node *harness.Waybill) *link {
	link := r.links[node][r.primary]
	r.SetPace(burstPace)
	select {
	case <-link.cutAt(commitMarker, r.random.IntN(3) > 0):
		r.Counts.Add(1, "links cut in a commit")
	case <-time.After(callTimeout):
		// On a busy machine the namespace may have moved.
		link.cut()
		r.Counts.Add(1, "links cut outside a commit")
	}
	r.SetPace(easyPace)
	return link
}
