package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// write runs a transaction that must be durable when it returns.
func (db *DB) write(ctx context.Context, transact func(*pgx.Conn) error) error {
	err := db.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		notes := conn.Conn().PgConn().CustomData()
		delete(notes, warningNote)
		if err := transact(conn.Conn()); err != nil {
			return err
		}
		if warning, ok := notes[warningNote]; ok {
			return fmt.Errorf("the commit may not have been replicated: %s", warning)
		}
		return nil
	})
	if err != nil && sqlState(err) == "" {
		// If the server's machine has gone, every idle connection would have to time out in its turn.
		db.pool.Reset()
	}
	return err
}

const warningNote = "warning"

// noteWarning is for the one way in which PostgreSQL reports success for a commit that its
// synchronous standby lacks: when the wait for the standby is cancelled, it only warns.
func noteWarning(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[warningNote] = notice.Message
	}
}

// pipeline is statements that run as one transaction, in one round trip. A pgx.Batch does the
// same, but gathers them all in a buffer that it copies each time it grows. Here a large value is
// copied once and sent at once, so the database stores it while the next is on its way.
type pipeline []statement

type statement struct {
	sql  string
	args []any

	name   string
	params [][]byte
	bytes  int
}

func (p *pipeline) add(sql string, args ...any) { *p = append(*p, statement{sql: sql, args: args}) }

func (p *pipeline) run(ctx context.Context, conn *pgx.Conn) error {
	for i := range *p {
		if err := (*p)[i].bind(ctx, conn); err != nil {
			return err
		}
	}
	allBinary := []int16{pgx.BinaryFormatCode}
	wire := conn.PgConn().StartPipeline(ctx)
	for _, s := range *p {
		wire.SendQueryPrepared(s.name, s.params, allBinary, nil)
		if s.bytes < ownStatementBytes {
			continue
		}
		if err := wire.Flush(); err != nil {
			return err
		}
	}
	if err := wire.Sync(); err != nil {
		return err
	}
	return wire.Close()
}

// bind asks the database only the first time that a connection meets the statement.
func (s *statement) bind(ctx context.Context, conn *pgx.Conn) error {
	prepared, err := conn.Prepare(ctx, s.sql, s.sql)
	if err != nil {
		return err
	}
	s.name, s.params = prepared.Name, make([][]byte, len(s.args))
	for i, arg := range s.args {
		if raw, isBytea := arg.([]byte); isBytea {
			s.params[i] = raw
		} else if s.params[i], err = conn.TypeMap().Encode(prepared.ParamOIDs[i], pgx.BinaryFormatCode, arg, roomFor(arg)); err != nil {
			return err
		}
		s.bytes += len(s.params[i])
	}
	return nil
}

// roomFor is a buffer that an array will not outgrow.
func roomFor(arg any) []byte {
	const headerBytes, lengthBytes = 20, 4
	elements, _ := arg.([][]byte)
	size := headerBytes
	for _, element := range elements {
		size += lengthBytes + len(element)
	}
	return make([]byte, 0, size)
}
