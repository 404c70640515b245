// Checks Keys where the application in the docs does not reach.
import assert from "node:assert/strict";

import pg from "pg";
import { Duplicate, Keys } from "waybill-client";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

for (const [table, handleReplays] of [["public.plain", false], ["replayed", true]]) {
  const keys = new Keys({ table, handleReplays });
  await pool.query(keys.schema);
  const ran = [];
  for (const generation of [0, 0, 1, 1, 0]) {
    const handler = keys.once(pool, () => ran.push(generation));
    await handler({ idempotencyKey: "event:work", generation }).catch((error) => assert(error instanceof Duplicate, error));
  }
  assert.deepEqual(ran, handleReplays ? [0, 1] : [0]);
}

const keys = new Keys();
const delivery = { idempotencyKey: "alone:work", generation: 0 };
await assert.rejects(keys.record(pool, delivery), /in a transaction/);
const connection = await pool.connect();
await assert.rejects(keys.record(connection, delivery), /in a transaction/);
await connection.query("BEGIN");
await keys.record(connection, delivery);
await assert.rejects(keys.record(connection, delivery), Duplicate);
await connection.query("ROLLBACK");
connection.release();
await assert.rejects(keys.once(pool, (tx) => tx.query("SELECT 1/0").catch(() => {}))(delivery), /rolled back/);
await keys.once(pool, () => {})(delivery);
await pool.end();
