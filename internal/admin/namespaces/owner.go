package namespaces

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/core/quota"
)

// step is work on one namespace, for whichever node serves it. Nodes send it to each other as JSON,
// one to a connection, and the node that was asked has checked the operator's rights.
type step struct {
	Verb      string
	Namespace string
	Change    quota.Amounts
	Expect    *int64
	Action    audit.Action
	Entry     audit.Entry
}

const (
	describeStep = "describe"
	putStep      = "put"
	deleteStep   = "delete"
	recordStep   = "record"
)

// timeout is short for a description, since a list waits for its slowest node.
func (st step) timeout() time.Duration {
	if st.Verb == describeStep {
		return 10 * time.Second
	}
	return time.Minute
}

// onOwner takes a step here, or has the namespace's owner take it.
func (s Server) onOwner(ctx context.Context, st step) (client.Namespace, error) {
	ctx, cancel := context.WithTimeout(ctx, st.timeout())
	defer cancel()
	n, err := s.take(ctx, st)
	if elsewhere, ok := errors.AsType[*broker.NotOwnerError](err); ok {
		return ask(ctx, elsewhere, st)
	}
	return n, err
}

// take needs a ctx that ends, for the sake of a stand-in.
func (s Server) take(ctx context.Context, st step) (n client.Namespace, _ error) {
	find := s.Directory.Peek
	if st.Verb == putStep || st.Verb == recordStep {
		find = s.Directory.Namespace
	}
	ns, err := find(ctx, st.Namespace)
	switch {
	case err != nil:
		return n, err
	case ns.IsStandIn():
		return n, errs.NotFound("namespace", st.Namespace)
	}
	switch st.Verb {
	case describeStep:
	case putStep:
		if err := s.put(ctx, ns, st.Change, st.Action); err != nil {
			return n, err
		}
	case deleteStep:
		return n, s.delete(ctx, ns, st.Expect, st.Action)
	case recordStep:
		return n, st.Entry.Put(ctx, ns)
	default:
		return n, errs.Invalid("this node does not know the step %q", st.Verb)
	}
	return describe(ns, s.Connections)
}

// answer is the owner's.
type answer struct {
	Namespace client.Namespace
	Failure   *failure
}

// failure is an error that has come from another node. Kind is its place in kinds.
type failure struct {
	Text string
	Kind int
}

// kinds may only grow at its end, since nodes of two releases share it. A refinement comes before what it refines.
var kinds = []error{
	errs.ErrUnavailable, errs.ErrOutcomeUnknown, errs.ErrNotFound, errs.ErrMoreThanExpected, errs.ErrConflict, errs.ErrInvalid, errs.ErrTooLarge, errs.ErrDamaged,
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Kind < 0 || f.Kind >= len(kinds) {
		return errs.ErrOutcomeUnknown
	}
	return kinds[f.Kind]
}

func ask(ctx context.Context, owner *broker.NotOwnerError, st step) (client.Namespace, error) {
	conn, err := owner.Dial(ctx, broker.DoorNamespaces, "", nil)
	if err != nil {
		return client.Namespace{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var a answer
	if err = json.NewEncoder(conn).Encode(st); err == nil {
		err = json.NewDecoder(conn).Decode(&a)
	}
	switch {
	case err != nil:
		return a.Namespace, fmt.Errorf("%w: node %s, which serves namespace %q, did not answer", errs.ErrOutcomeUnknown, owner.Owner.Name, st.Namespace)
	case a.Failure != nil:
		return a.Namespace, a.Failure
	}
	return a.Namespace, nil
}

// Answer takes the step that another node sends on a connection, and closes that. It never passes one on.
func (s Server) Answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(step{}.timeout()))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var st step
	if json.NewDecoder(conn).Decode(&st) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, st.timeout())
	defer cancel()
	n, err := s.take(ctx, st)
	a := answer{Namespace: n}
	if err != nil {
		a.Failure = &failure{err.Error(), slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	}
	_ = json.NewEncoder(conn).Encode(a) // The other node says that it got no answer.
}
