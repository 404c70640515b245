/** What a producer publishes. Text is sent as UTF-8. */
export interface Event {
  body?: string | Uint8Array;
  /** Picks the partition and the order. */
  key?: string | Uint8Array;
  /** What bindings match, such as shipment.updated. */
  type?: string;
  version?: string;
  contentType?: string;
  headers?: Record<string, string | Uint8Array>;
  /** A repeat within the topic's dedup window stores nothing. */
  dedupKey?: string;
  priority?: number;
  delayMs?: number;
  ttlMs?: number;
  /** The event deletes its key, and has no body. */
  tombstone?: boolean;
}

/** What became of a published event. */
export interface Placement {
  id: string;
  partition: number;
  offset: number;
  /** The event was already stored, and this is its first placement. */
  duplicate: boolean;
  /** A subscription at its length limit rejected its delivery. */
  overflowed: boolean;
}

/** The answer to a transaction that has committed. */
export interface Transacted {
  /** The same call had committed before, and this one did nothing. */
  duplicate: boolean;
  /** One for each event, in the order in which they were given. */
  placements: Placement[];
}

/** An event that was leased or pushed. A pushed one has no receipt, lease, topic or time. */
export interface Delivery {
  eventId: string;
  /** The same on every attempt, redrive and replay. */
  idempotencyKey: string;
  receipt: string;
  leaseMs: number;
  /** Counts from 1. */
  attempt: number;
  /** 0 until the first replay. */
  generation: number;
  topic: string;
  time?: Date;
  key: string;
  type: string;
  version: string;
  contentType: string;
  headers: Record<string, string>;
  /** Shares its memory with the others of the same receive. Copy it to keep it for long. */
  body: Buffer;
  tombstone: boolean;
  /** The server itself published the event, as it does its alerts. */
  fromServer: boolean;
}
