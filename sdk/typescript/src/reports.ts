// Tells the server how deliveries went.

import type { Api } from "./api.js";
import { Duplicate, Failure, failureOf, WaybillError } from "./errors.js";
import type { Delivery } from "./types.js";

// With their receipts, results of this size stay under the 1 MiB that nginx lets through by default.
const TRANSACTION_BYTES = 512 << 10;

export interface Lease {
  delivery: Delivery;
  /** The receipt and the size are copies, because a handler may change its Delivery. */
  receipt: string;
  size: number;
  started: boolean;
  reported: boolean;
  lost: boolean;
  /** The entries of the handler's Output. */
  results: readonly string[];
  error: Error | undefined;
}

/** One that has been reported needs none, unless it has results, which a quota can make wait. */
export function needsRenewal(lease: Lease): boolean {
  return !lease.lost && (!lease.reported || (lease.results.length > 0 && !lease.error));
}

/** Returns the receipts. A lease is extended until its own request goes, which may be after many others. */
function sending(leases: Lease[]): string[] {
  for (const lease of leases) lease.reported = true;
  return leases.map((lease) => lease.receipt);
}

export class Reporter {
  constructor(
    readonly api: Api,
    readonly subscription: string,
    readonly warn: (error: Error) => void,
  ) {}

  /** Sends every result that can be sent, and then throws the first error. */
  async report(leases: Lease[]): Promise<void> {
    const [acks, duplicates, releases]: [Lease[], Lease[], Lease[]] = [[], [], []];
    const failed = new Map<string, { failure: Failure; group: Lease[] }>();
    const transactions: Lease[][] = [];
    let room = 0;
    for (const lease of leases) {
      if (!lease.started) {
        if (!lease.lost) releases.push(lease);
      } else if (lease.error instanceof Duplicate) {
        duplicates.push(lease);
      } else if (lease.error) {
        const failure = failureOf(lease.error);
        const sameness = `${failure.errorClass} ${failure.retryAfterMs} ${failure.excerpt}`;
        if (!failed.has(sameness)) failed.set(sameness, { failure, group: [] });
        failed.get(sameness)?.group.push(lease);
      } else if (lease.results.length > 0) {
        const size = lease.results.reduce((sum, entry) => sum + entry.length, 0);
        if (size > room) {
          transactions.push([]);
          room = TRANSACTION_BYTES;
        }
        transactions.at(-1)?.push(lease);
        room -= size;
      } else {
        acks.push(lease);
      }
    }

    let first: unknown;
    const note = (error: unknown) => (first ??= error);
    if (acks.length > 0) await this.#settle(this.api.ack(this.subscription, sending(acks), false)).catch(note);
    if (duplicates.length > 0) await this.#settle(this.api.ack(this.subscription, sending(duplicates), true)).catch(note);
    if (releases.length > 0) await this.api.release(this.subscription, sending(releases)).catch(note);
    for (const group of transactions) await this.#commit(group).catch(note);
    for (const { failure, group } of failed.values()) await this.#settle(this.api.nack(this.subscription, sending(group), failure)).catch(note);
    if (first) throw new WaybillError(`results could not be reported, so their deliveries may come again: ${String(first)}`, { cause: first });
  }

  async #settle(accepted: Promise<boolean[]>): Promise<void> {
    if ((await accepted).includes(false)) this.warn(new WaybillError("a result came too late: a lease had run out, or its delivery was discarded"));
  }

  /** Narrows a refusal down to the deliveries that cause it. That is safe because a receipt commits only once. */
  async #commit(leases: Lease[]): Promise<void> {
    const receipts = sending(leases);
    try {
      const done = await this.api.transact({ [this.subscription]: receipts }, leases.flatMap((lease) => lease.results));
      const overflowed = done.placements.filter((placed) => placed.overflowed).length;
      if (overflowed > 0) this.warn(new WaybillError(`a subscription at its length limit rejected ${overflowed} results`));
    } catch (error) {
      if (!(error instanceof WaybillError) || error.retryable || Math.floor(error.status / 100) !== 4) throw error;
      const half = leases.length >> 1;
      if (half > 0) {
        await this.#commit(leases.slice(0, half)).finally(() => this.#commit(leases.slice(half)));
      } else if (error.status === 409) {
        this.warn(new WaybillError(`the results of a delivery came too late, and were dropped: ${error.message}`));
      } else {
        const failure = new Failure([401, 403].includes(error.status) ? "auth" : "rejected", `its results were refused: ${error.message}`);
        this.warn(failure);
        await this.#settle(this.api.nack(this.subscription, receipts, failure));
      }
    }
  }
}
