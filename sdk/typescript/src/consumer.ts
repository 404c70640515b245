// The lease loop: receive, handle, extend and report.

import { setMaxListeners } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";

import { Api } from "./api.js";
import { asError, Duplicate, Failure, WaybillError } from "./errors.js";
import { Output } from "./output.js";
import { type Lease, needsRenewal, Reporter } from "./reports.js";
import { Backoff, type Transport } from "./transport.js";
import type { Delivery } from "./types.js";

const MAX_RECEIPTS = 10_000;
const MAX_PREFETCH_BYTES = 64 << 20;
const PREFETCH_PER_HANDLER = 16;
const RENEWALS_PER_LEASE = 3;
const POLL_MS = 20_000;
// A receive that is being answered gets this long after a stop. Cut off, its deliveries would stay leased to nobody.
const POLL_LINGER_MS = 250;
const ABORTED_HANDLER_MS = 1000;
const LAST_REPORT_MS = 10_000;
const MAX_TIMER_MS = 2 ** 31 - 1;
// Handlers that never wait for I/O would otherwise keep renewals and reports from running.
const TURN_MS = 10;

/** Does the work of one delivery. Returning acks it, and throwing nacks it. The signal is aborted when a stop's grace has run out. */
export type Handler = (delivery: Delivery, signal: AbortSignal) => unknown;

/** A Handler whose output is published in the commit that acks the delivery. */
export type Processor = (delivery: Delivery, output: Output, signal: AbortSignal) => unknown;

export interface ConsumeOptions {
  /** Handlers at once: 1 by default. Key order holds with any number. */
  concurrency?: number;
  /** Deliveries leased at once, handled or not: by default 16 for each handler. */
  prefetch?: number;
  /** In place of the subscription's. Leases are extended, so this is how soon a dead worker is noticed. */
  leaseMs?: number;
  /** Return after this many, having leased no more. */
  maxDeliveries?: number;
  /** Aborting it stops the consumer gracefully. */
  signal?: AbortSignal;
  /** How long running handlers have after a stop: 30 s by default. */
  graceMs?: number;
  /** Hears of what the consumer survives. By default that goes to console.warn. */
  onError?: (error: Error) => void;
}

/** Each lease goes from #fetch, by #waiting, to a handler, and then by #finished to #report. All are in #held meanwhile. */
export class Consumer {
  readonly #stopping = new AbortController();
  readonly #polling = new AbortController();
  readonly #handling = new AbortController();
  readonly #reporting = new AbortController();
  readonly #api: Api;
  readonly #concurrency: number;
  readonly #prefetch: number;
  readonly #held = new Set<Lease>();
  readonly #waiting: Lease[] = [];
  readonly #finished: Lease[] = [];
  #wanted: number;
  #heldBytes = 0;
  #handlers = 0;
  #reportRuns = false;
  #leaseMs = 0;
  #renewal?: NodeJS.Timeout;
  #failure?: Error;
  readonly #wakers: (() => void)[] = [];

  constructor(
    readonly transport: Transport,
    readonly subscription: string,
    readonly processor: Processor,
    readonly options: ConsumeOptions,
  ) {
    this.#api = new Api(transport, this.#reporting.signal);
    this.#concurrency = options.concurrency ?? 1;
    this.#prefetch = options.prefetch ?? PREFETCH_PER_HANDLER * this.#concurrency;
    this.#wanted = options.maxDeliveries ?? Number.MAX_SAFE_INTEGER;
    if (![this.#concurrency, this.#prefetch, this.#wanted].every((n) => Number.isInteger(n) && n > 0) || (options.leaseMs ?? 0) < 0) {
      throw new RangeError("concurrency, prefetch and maxDeliveries must be positive whole numbers, and leaseMs cannot be negative");
    }
    setMaxListeners(0, this.#handling.signal, this.#reporting.signal);
  }

  async run(): Promise<void> {
    const { signal, graceMs = 30_000 } = this.options;
    const stop = () => this.#stop();
    if (signal?.aborted) return;
    signal?.addEventListener("abort", stop);
    const fetched = this.#fetch().catch((error: unknown) => this.#stop(asError(error)));
    await this.#until(() => this.#stopping.signal.aborted || (this.#wanted === 0 && this.#held.size === 0));
    signal?.removeEventListener("abort", stop);

    const linger = setTimeout(() => this.#polling.abort(), POLL_LINGER_MS);
    await fetched;
    clearTimeout(linger);
    this.#dispatch();
    if (!(await this.#until(() => this.#handlers === 0, graceMs))) {
      this.#handling.abort(new DOMException("the consumer has stopped, and its grace has run out", "TimeoutError"));
      if (!(await this.#until(() => this.#handlers === 0, ABORTED_HANDLER_MS))) {
        this.#failure ??= new WaybillError("handlers were still running after the grace, so their deliveries will come again");
      }
    }
    if (!(await this.#until(() => !this.#reportRuns, LAST_REPORT_MS))) {
      this.#failure ??= new WaybillError("the last results could not be reported, so their deliveries may come again");
    }
    this.#reporting.abort();
    clearTimeout(this.#renewal);
    if (this.#failure) throw this.#failure;
  }

  #stop(failure?: Error): void {
    this.#failure ??= failure;
    this.#stopping.abort();
    this.#changed();
  }

  #changed(): void {
    for (const wake of this.#wakers.splice(0)) wake();
  }

  /** Resolves to whether the condition came true in time. */
  async #until(condition: () => boolean, timeoutMs = Infinity): Promise<boolean> {
    let late = false;
    const expire = () => {
      late = true;
      this.#changed();
    };
    const timer = timeoutMs > MAX_TIMER_MS ? undefined : setTimeout(expire, timeoutMs);
    while (!late && !condition()) await new Promise<void>((wake) => this.#wakers.push(wake));
    clearTimeout(timer);
    return condition();
  }

  readonly #warn = (error: Error): void => {
    const expected = error instanceof WaybillError || error instanceof Failure;
    try {
      if (this.options.onError) this.options.onError(error);
      else console.warn("waybill: consuming %s:", this.subscription, expected ? error.message : error);
    } catch (thrown) {
      this.#stop(asError(thrown));
    }
  };

  async #fetch(): Promise<void> {
    const api = new Api(this.transport, this.#polling.signal);
    const stopping = this.#stopping.signal;
    for (let backoff = new Backoff(); this.#wanted > 0; ) {
      await this.#until(() => stopping.aborted || (this.#held.size < this.#prefetch && this.#heldBytes < MAX_PREFETCH_BYTES));
      if (stopping.aborted) return;
      // Asking for half at a time keeps one receive on its way while the other half is handled.
      const room = Math.min(this.#prefetch - this.#held.size, Math.ceil(this.#prefetch / 2), MAX_RECEIPTS, this.#wanted);
      try {
        this.#hold(await api.receive(this.subscription, room, POLL_MS, this.options.leaseMs));
        backoff = new Backoff();
      } catch (error) {
        if (stopping.aborted) return;
        if (!(error instanceof WaybillError) || !error.retryable) throw error;
        this.#warn(error);
        await backoff.wait(error, stopping);
      }
    }
  }

  #hold(deliveries: Delivery[]): void {
    for (const delivery of deliveries) {
      const { receipt, body, leaseMs } = delivery;
      const lease = { delivery, receipt, size: body.length, started: false, reported: false, lost: false, results: [], error: undefined };
      if (leaseMs < this.#leaseMs) {
        clearTimeout(this.#renewal);
        this.#renewal = undefined;
      }
      this.#leaseMs = leaseMs;
      this.#held.add(lease);
      this.#waiting.push(lease);
      this.#heldBytes += lease.size;
    }
    this.#wanted -= deliveries.length;
    this.#planRenewal();
    this.#dispatch();
  }

  #dispatch(): void {
    // With every handler busy, this gives back what is waiting without waiting for them.
    if (this.#stopping.signal.aborted) for (const lease of this.#waiting.splice(0)) this.#finish(lease);
    while (this.#handlers < this.#concurrency && this.#waiting.length > 0) void this.#handle();
  }

  async #handle(): Promise<void> {
    this.#handlers++;
    let turnEnds = performance.now() + TURN_MS;
    for (let lease; (lease = this.#waiting.shift()); ) {
      lease.started = !lease.lost && !this.#stopping.signal.aborted;
      try {
        const output = new Output();
        if (lease.started) await this.processor(lease.delivery, output, this.#handling.signal);
        lease.results = output.entries;
      } catch (thrown) {
        lease.error = asError(thrown);
        if (!(thrown instanceof Failure || thrown instanceof Duplicate)) this.#warn(lease.error);
      }
      this.#finish(lease);
      if (performance.now() > turnEnds) {
        await nextTurn();
        turnEnds = performance.now() + TURN_MS;
      }
    }
    this.#handlers--;
    this.#changed();
  }

  #finish(lease: Lease): void {
    this.#finished.push(lease);
    if (!this.#reportRuns && !this.#reporting.signal.aborted) void this.#report();
  }

  /** A batch is whatever finished in this turn, or while the one before was on its way. */
  async #report(): Promise<void> {
    this.#reportRuns = true;
    await nextTurn();
    const reporter = new Reporter(this.#api, this.subscription, this.#warn);
    while (this.#finished.length > 0) {
      const batch = this.#finished.splice(0, MAX_RECEIPTS);
      await reporter.report(batch).catch((error: unknown) => {
        if (this.#stopping.signal.aborted || this.#wanted === 0) this.#failure ??= asError(error);
        else this.#warn(asError(error));
      });
      for (const lease of batch) {
        this.#held.delete(lease);
        this.#heldBytes -= lease.size;
      }
      this.#changed();
    }
    this.#reportRuns = false;
    this.#changed();
  }

  /** Extends every lease that needs it, when the oldest is due. */
  #planRenewal(): void {
    if (this.#held.size === 0) return;
    this.#renewal ??= setTimeout(() => {
      this.#renewal = undefined;
      this.#planRenewal();
      const leases = [...this.#held].filter(needsRenewal);
      while (leases.length > 0) void this.#renew(leases.splice(0, MAX_RECEIPTS));
    }, Math.max(this.#leaseMs / RENEWALS_PER_LEASE, 10));
  }

  async #renew(leases: Lease[]): Promise<void> {
    try {
      const accepted = await this.#api.extend(this.subscription, leases.map((lease) => lease.receipt), this.#leaseMs);
      const lost = leases.filter((lease, i) => !accepted[i] && !lease.reported && !lease.lost);
      for (const lease of lost) lease.lost = true;
      if (lost.length > 0) this.#warn(new WaybillError(`lost ${lost.length} leases, whose deliveries another worker may now have`));
    } catch (error) {
      if (!this.#reporting.signal.aborted) this.#warn(asError(error));
    }
  }
}
