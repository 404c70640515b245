// The requests of the HTTP API that publish and consume.

import { randomUUID } from "node:crypto";

import { type Failure, WaybillError } from "./errors.js";
import { ATTEMPT_TIMEOUT_MS, type Call, headerValue, path, type Transport } from "./transport.js";
import type { Delivery, Placement, Transacted } from "./types.js";
import * as wire from "./wire.js";

const BINARY = { "content-type": wire.MEDIA_TYPE, accept: wire.MEDIA_TYPE };

type Receipts = readonly string[];

/** Every request ends when the signal is aborted. */
export class Api {
  constructor(
    readonly transport: Transport,
    readonly signal?: AbortSignal,
  ) {}

  async publish(kind: "topics" | "subscriptions", name: string, events: Buffer[]): Promise<Placement[]> {
    if (events.length === 0) return [];
    const headers = { ...BINARY, "idempotency-key": randomUUID() };
    const answer = await this.#retried({ route: path("v1", kind, name, "batch"), headers, body: wire.message(events.length, events) });
    const placements = wire.decodePlacements(answer);
    if (placements.length !== events.length) throw new WaybillError(`the server placed ${placements.length} events of ${events.length}`);
    return placements;
  }

  /** Each of publishes is the JSON of one entry. */
  async transact(acks: Record<string, Receipts>, publishes: readonly string[], key?: string): Promise<Transacted> {
    const settled = Object.entries(acks).map(([subscription, receipts]) => ({ subscription, receipts }));
    const answer = await this.#retried({
      route: "/v1/transact",
      headers: { "idempotency-key": key ? headerValue(key, "idempotency key") : randomUUID() },
      body: `{"acks":${JSON.stringify(settled)},"publishes":[${publishes.join()}]}`,
    });
    const done = JSON.parse(answer.toString()) as { duplicate: boolean; publishes: { events: Placement[] }[] | null };
    const placements = (done.publishes ?? []).flatMap((p) => p.events).map((p) => ({ ...p, overflowed: p.overflowed ?? false }));
    return { duplicate: done.duplicate, placements };
  }

  async receive(subscription: string, max: number, waitMs: number, leaseMs?: number): Promise<Delivery[]> {
    const answer = await this.transport.once({
      route: path("v1", "subscriptions", subscription, "receive"),
      headers: { accept: wire.MEDIA_TYPE, "waybill-origins": "true" },
      body: JSON.stringify({ max, wait: wire.duration(waitMs), lease: leaseMs ? wire.duration(leaseMs) : undefined }),
      timeoutMs: waitMs + ATTEMPT_TIMEOUT_MS,
      signal: this.signal,
    });
    return wire.decodeDeliveries(answer);
  }

  async ack(subscription: string, receipts: Receipts, duplicate: boolean): Promise<boolean[]> {
    const route = path("v1", "subscriptions", subscription, "ack");
    return wire.decodeResults(await this.#retried({ route, headers: BINARY, body: wire.encodeAcks(receipts, duplicate) }));
  }

  nack(subscription: string, receipts: Receipts, { errorClass, excerpt, retryAfterMs }: Failure): Promise<boolean[]> {
    return this.#report(subscription, "nack", { receipts, class: errorClass, excerpt, retry_after: wire.duration(retryAfterMs) });
  }

  extend(subscription: string, receipts: Receipts, leaseMs: number): Promise<boolean[]> {
    // An attempt that hangs must end while there is still time for another.
    const timeoutMs = Math.min(Math.max(leaseMs / 3, 1000), ATTEMPT_TIMEOUT_MS);
    return this.#report(subscription, "extend", { receipts, lease: wire.duration(leaseMs) }, timeoutMs);
  }

  release(subscription: string, receipts: Receipts): Promise<boolean[]> {
    return this.#report(subscription, "release", { receipts });
  }

  async #report(subscription: string, verb: string, body: object, timeoutMs?: number): Promise<boolean[]> {
    const answer = await this.#retried({ route: path("v1", "subscriptions", subscription, verb), body: JSON.stringify(body), timeoutMs });
    return (JSON.parse(answer.toString()) as { results: string[] }).results.map((result) => result === "ok");
  }

  #retried(call: Call): Promise<Buffer> {
    return this.transport.retried({ ...call, signal: this.signal });
  }
}
