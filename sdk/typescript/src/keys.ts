// Suppresses duplicates in the caller's own PostgreSQL transaction. The interfaces are the parts of pg that it uses.

import type { Handler } from "./consumer.js";
import { asError, codesOf, Duplicate, Failure } from "./errors.js";
import type { Delivery } from "./types.js";

export interface Queryable {
  query(text: string, values?: unknown[]): Promise<{ rowCount: number | null; command?: string }>;
}

export interface PoolClient extends Queryable {
  release(destroy?: boolean): void;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
}

export interface Pool<Tx extends PoolClient> {
  connect(): Promise<Tx>;
}

export interface KeysOptions {
  /** NAME or SCHEMA.NAME: waybill_received by default. Subscriptions may share one. */
  table?: string;
  /** Lets a delivery take effect once more for each replay that an operator asks for. */
  handleReplays?: boolean;
}

/** The table of the idempotency keys that have taken effect. It is the one that Go's receiver package uses. */
export class Keys {
  /** The SQL that makes the table, for a migration. */
  readonly schema: string;
  readonly #insert: string;

  constructor({ table = "waybill_received", handleReplays = false }: KeysOptions = {}) {
    const name = /^(?:[a-z_][a-z0-9_]{0,62}\.)?([a-z_][a-z0-9_]{0,49})$/.exec(table)?.[1];
    if (!name) throw new RangeError(`the table ${table} must be NAME or SCHEMA.NAME, with a NAME of up to 50 of a-z, 0-9 and _`);
    const quoted = `"${table.replace(".", '"."')}"`;
    this.schema = `CREATE TABLE IF NOT EXISTS ${quoted} (
    idempotency_key text COLLATE "C" PRIMARY KEY,
    generation      bigint NOT NULL,
    handled_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS "${name}_handled_at" ON ${quoted} (handled_at);
`;
    const onRepeat = handleReplays ? "UPDATE SET generation = $2, handled_at = now() WHERE handled.generation < $2" : "NOTHING";
    this.#insert = `INSERT INTO ${quoted} AS handled (idempotency_key, generation) VALUES ($1, $2) ON CONFLICT (idempotency_key) DO ${onRepeat}`;
  }

  /**
   * Stores the delivery's key in a transaction that you have begun, or throws Duplicate if it has been committed before.
   *
   * Call it first in the transaction. A concurrent repeat then waits here, and takes over if this attempt fails.
   */
  async record(tx: Queryable, delivery: Delivery): Promise<void> {
    // A key that committed alone would make a duplicate of the retry of work that then failed.
    // PostgreSQL refuses a savepoint outside a transaction.
    await tx.query("SAVEPOINT waybill").catch((cause: unknown) => {
      throw codesOf(cause).includes("25P01") ? new TypeError("the key must be recorded in a transaction: send BEGIN first", { cause }) : cause;
    });
    await tx.query("RELEASE waybill");
    await this.#store(tx, delivery);
  }

  async #store(tx: Queryable, { idempotencyKey, generation }: Delivery): Promise<void> {
    if (!idempotencyKey) throw new TypeError("the delivery has no idempotency key");
    if ((await tx.query(this.#insert, [idempotencyKey, generation])).rowCount === 0) throw new Duplicate(idempotencyKey);
  }

  /** Returns a handler, for consume or an endpoint, that runs work in a transaction with the key, and commits unless it throws. */
  once<Tx extends PoolClient>(pool: Pool<Tx>, work: (tx: Tx, delivery: Delivery, signal: AbortSignal) => unknown): Handler {
    return async (delivery, signal) => {
      const tx = await pool.connect().catch(unavailable);
      let broken = false;
      // With no listener, a connection that is lost between two queries would end the process.
      const markBroken = () => void (broken = true);
      tx.on("error", markBroken);
      try {
        await tx.query("BEGIN").catch(unavailable);
        await this.#store(tx, delivery).catch(unavailable);
        await work(tx, delivery, signal);
        // A commit that fails may have happened. The next attempt finds out, by the key.
        const { command } = await tx.query("COMMIT").catch(unavailable);
        if (command === "ROLLBACK") throw new Error("a query of the handler failed, so its transaction was rolled back");
      } catch (error) {
        await tx.query("ROLLBACK").catch(markBroken);
        throw error;
      } finally {
        tx.off("error", markBroken);
        tx.release(broken);
      }
    };
  }
}

function unavailable(cause: unknown): never {
  throw cause instanceof Duplicate ? cause : new Failure("unavailable", `the database: ${asError(cause).message}`, { cause });
}
