package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrLeaseLost means the node's lease ran out. It owns nothing, and must join again as a new node.
var ErrLeaseLost = errors.New("the node's lease has run out")

// Member is a node's row in the membership.
type Member struct {
	ID          int32
	Name        string
	PeerAddress string
	Doors       map[string]string
	StartedAt   time.Time
	// Expired is by the database's clock.
	Expired bool
}

// Assignment is a namespace's row in the membership.
type Assignment struct {
	Namespace string
	// Node is zero while no node has it.
	Node          int32
	PreferredNode string
}

// Membership records which nodes are alive and which namespaces each has been given. Leases are
// measured on the database's clock alone. Every change is one statement, so a node that freezes
// holds no lock, and states what it expects to replace, so nodes may race.
//
// The membership decides who should serve a namespace. That only one can is up to the epoch.
type Membership struct {
	// The pool is its own, so that a burst of reads cannot make a node miss its renewal.
	pool *pgxpool.Pool
}

// OpenMembership returns the membership kept in this database. The caller closes it.
func (db *DB) OpenMembership() (*Membership, error) {
	config := db.pool.Config()
	// It needs one connection, but one that has gone silent keeps its place for 15 s while it closes.
	config.MaxConns, config.MinConns = defaultMaxConns, 0
	pool, err := newPool(db.life, config)
	return &Membership{pool}, err
}

func (r *Membership) Close() { r.pool.Close() }

func (r *Membership) exec(ctx context.Context, sql string, args ...any) (changed bool, err error) {
	tag, err := r.pool.Exec(ctx, sql, args...)
	return tag.RowsAffected() > 0, err
}

// Join adds a node and returns its ID. It replaces the row of an earlier try whose answer was lost:
// the node answers at that row's address, so it would be given namespaces that it never opens.
func (r *Membership) Join(ctx context.Context, m Member, lease time.Duration) (id int32, err error) {
	err = r.pool.QueryRow(ctx, `
		WITH earlier AS (DELETE FROM waybill_nodes WHERE name = $1 AND peer_address = $2)
		INSERT INTO waybill_nodes (name, peer_address, doors, lease_ends_at) VALUES ($1, $2, $3, now() + $4) RETURNING id`,
		m.Name, m.PeerAddress, m.Doors, lease).Scan(&id)
	return id, err
}

// Renew extends a lease. One that has expired is renewed too, if nobody has removed the node:
// nothing of its has been given away, so after an outage of the database all can stay as it was.
func (r *Membership) Renew(ctx context.Context, id int32, lease time.Duration) error {
	renewed, err := r.exec(ctx, `UPDATE waybill_nodes SET lease_ends_at = now() + $2 WHERE id = $1`, id, lease)
	if err == nil && !renewed {
		return ErrLeaseLost
	}
	return err
}

// Remove takes a node out of the membership, which frees its namespaces.
func (r *Membership) Remove(ctx context.Context, id int32) error {
	_, err := r.exec(ctx, `DELETE FROM waybill_nodes WHERE id = $1`, id)
	return err
}

// RemoveExpired is Remove for every node whose lease has run out.
func (r *Membership) RemoveExpired(ctx context.Context) error {
	_, err := r.exec(ctx, `DELETE FROM waybill_nodes WHERE lease_ends_at < now()`)
	return err
}

// Read returns the nodes by ID and the namespaces by name.
func (r *Membership) Read(ctx context.Context) (members []Member, assignments []Assignment, err error) {
	var pipeline pgx.Batch
	// In this order, a node that is assigned a namespace and is not listed has left.
	pipeline.Queue(`SELECT namespace, coalesce(node, 0), pinned_to FROM waybill_owners ORDER BY namespace`).
		Query(func(rows pgx.Rows) (err error) {
			assignments, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Assignment])
			return err
		})
	pipeline.Queue(`SELECT id, name, peer_address, doors, started_at, lease_ends_at < now() FROM waybill_nodes ORDER BY id`).
		Query(func(rows pgx.Rows) (err error) {
			members, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Member])
			return err
		})
	err = r.pool.SendBatch(ctx, &pipeline).Close()
	return members, assignments, err
}

// Register adds the namespaces that are not yet listed, with no owner.
func (r *Membership) Register(ctx context.Context, namespaces ...string) error {
	_, err := r.exec(ctx, `INSERT INTO waybill_owners (namespace) SELECT unnest($1::text[]) ORDER BY 1 ON CONFLICT DO NOTHING`, namespaces)
	return err
}

// Assign gives a namespace to a node, if it is still with from (zero for nobody) and the node is still listed.
func (r *Membership) Assign(ctx context.Context, namespace string, from, to int32) error {
	_, err := r.exec(ctx, `
		UPDATE waybill_owners SET node = $3
		WHERE namespace = $1 AND coalesce(node, 0) = $2 AND EXISTS (SELECT FROM waybill_nodes WHERE id = $3 FOR KEY SHARE)`,
		namespace, from, to)
	return err
}

// Holds reports whether the namespace is assigned to the node now.
func (r *Membership) Holds(ctx context.Context, id int32, namespace string) (holds bool, err error) {
	err = r.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM waybill_owners WHERE namespace = $1 AND node = $2)`, namespace, id).Scan(&holds)
	return holds, err
}

// Prefer names the node that should have the namespace whenever it is up; an empty name means none.
func (r *Membership) Prefer(ctx context.Context, namespace, nodeName string) (found bool, err error) {
	return r.exec(ctx, `UPDATE waybill_owners SET pinned_to = $2 WHERE namespace = $1`, namespace, nodeName)
}

// BindDatabase records where a namespace's rows are. It reports false if another database is on record.
func (r *Membership) BindDatabase(ctx context.Context, namespace, databaseID string) (bound bool, err error) {
	return r.exec(ctx, `UPDATE waybill_owners SET database_id = $2 WHERE namespace = $1 AND database_id IN ('', $2)`, namespace, databaseID)
}

// UnbindDatabase forgets that record, so that the namespace's next owner makes a new one.
func (r *Membership) UnbindDatabase(ctx context.Context, namespace string) (found bool, err error) {
	return r.exec(ctx, `UPDATE waybill_owners SET database_id = '' WHERE namespace = $1`, namespace)
}
