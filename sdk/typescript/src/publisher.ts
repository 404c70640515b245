import type { Api } from "./api.js";
import { asError, WaybillError } from "./errors.js";
import type { Event, Placement } from "./types.js";
import { encodeEvent } from "./wire.js";

// nginx by default refuses a request of more than 1 MiB.
const BATCH_BYTES = (1 << 20) - 8;

export interface PublisherOptions {
  /** How much may be unconfirmed before send waits: 8 MiB by default. */
  bufferBytes?: number;
}

interface Batch {
  events: Buffer[];
  size: number;
  sealed: boolean;
  /** Set if an event came from send, whose caller hears of a failure only from the publisher. */
  unwatched: boolean;
  done: Promise<Placement[] | Error>;
  end(outcome: Placement[] | Error): void;
}

/**
 * Gathers single events into batches. A batch is whatever arrived while the one before was being confirmed.
 *
 * Only one is on its way at a time, so events are stored in the order given. If a batch fails for good,
 * those behind it fail too, since storing them would leave a gap in a key's events.
 */
export class Publisher {
  readonly #api: Api;
  readonly #topic: string;
  readonly #bufferBytes: number;
  /** The first is on its way. A sender runs exactly while there is one. */
  readonly #batches: Batch[] = [];
  #buffered = 0;
  #failure?: Error;
  #closed = false;

  /** @internal */
  constructor(api: Api, topic: string, { bufferBytes = 8 << 20 }: PublisherOptions) {
    if (!(bufferBytes > 0)) throw new RangeError("bufferBytes must be positive");
    this.#api = api;
    this.#topic = topic;
    this.#bufferBytes = bufferBytes;
  }

  /** Buffers the event, and resolves once there is room for another. After a failure it rejects until flush has. */
  async send(event: Event): Promise<void> {
    this.#add(event).unwatched = true;
    while (this.#buffered >= this.#bufferBytes) await this.#batches[0]?.done;
  }

  /** Resolves once the event is durable. Concurrent calls share batches. */
  async publish(event: Event): Promise<Placement> {
    const batch = this.#add(event);
    const index = batch.events.length - 1;
    const outcome = await batch.done;
    if (outcome instanceof Error) throw outcome;
    return outcome[index] as Placement;
  }

  /** Waits for every event given so far, and rejects if one that was sent has failed. */
  async flush(): Promise<void> {
    const last = await this.#batches.at(-1)?.done;
    const failure = this.#failure ?? last;
    this.#failure = undefined;
    if (failure instanceof Error) throw failure;
  }

  /** Refuses further events, and flushes. */
  close(): Promise<void> {
    this.#closed = true;
    return this.flush();
  }

  // An event takes its place before anything waits, so calls that overlap keep their order.
  #add(event: Event): Batch {
    if (this.#closed) throw new WaybillError("the publisher is closed");
    if (this.#failure) throw this.#failure;
    const encoded = encodeEvent(event);
    let batch = this.#batches.at(-1);
    if (!batch) queueMicrotask(() => void this.#sendAll());
    if (!batch || batch.sealed || batch.size + encoded.length > BATCH_BYTES) {
      let end!: Batch["end"];
      const done: Batch["done"] = new Promise((resolve) => (end = resolve));
      this.#batches.push((batch = { events: [], size: 0, sealed: false, unwatched: false, done, end }));
    }
    batch.events.push(encoded);
    batch.size += encoded.length;
    this.#buffered += encoded.length;
    return batch;
  }

  async #sendAll(): Promise<void> {
    for (let batch; (batch = this.#batches[0]); ) {
      batch.sealed = true;
      const outcome = await this.#api.publish("topics", this.#topic, batch.events).catch(asError);
      for (const ended of this.#batches.splice(0, outcome instanceof Error ? Infinity : 1)) {
        if (outcome instanceof Error && ended.unwatched) this.#failure ??= outcome;
        this.#buffered -= ended.size;
        ended.end(outcome);
      }
    }
  }
}
