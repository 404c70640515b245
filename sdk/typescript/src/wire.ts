// The encodings of events: binary for batches, receives and acks, and JSON for transactions.
//
// The server's internal/protocol/wire defines the binary one. A message starts with its number of
// items in eight bytes. Numbers are varints. Text follows its length, and bytes follow their length
// plus one, so that zero can stand for none.

import { WaybillError } from "./errors.js";
import { toBytes, toText } from "./text.js";
import type { Delivery, Event, Placement } from "./types.js";

export const MEDIA_TYPE = "application/vnd.waybill.v1";
export const MAX_BODY_BYTES = 16 << 20;
const MAX_KEY_BYTES = 64 << 10;
const MAX_LABEL_BYTES = 1024;
const MAX_HEADERS = 4096;
const MAX_HEADER_BYTES = 1 << 20;
const MAX_MS = 9e12; // The server counts nanoseconds in 63 bits.
const NOTHING = Buffer.alloc(0);
const FIELDS = new Set(["body", "key", "type", "version", "contentType", "headers", "dedupKey", "priority", "delayMs", "ttlMs", "tombstone"]);

export const duration = (ms: number): string => `${ms.toFixed(6)}ms`;

export function message(count: number, items: Buffer[]): Buffer {
  const head = Buffer.alloc(8);
  head.writeUInt32LE(count);
  return Buffer.concat([head, ...items]);
}

/** Lists the fields first, so that they are copied once, into a buffer of the right size. */
class Writer {
  readonly #fields: (number | Buffer)[] = [];
  #size = 0;

  uint(n: number): void {
    for (; n > 0x7f; n = Math.floor(n / 0x80), this.#size++) this.#fields.push((n % 0x80) | 0x80);
    this.#fields.push(n);
    this.#size++;
  }

  bytes(value: string | Uint8Array | undefined, bias: 0 | 1, what: string, limit: number): number {
    const bytes = value === undefined || value === "" ? NOTHING : toBytes(value);
    if (bytes.length > limit) throw new RangeError(`the ${what} has ${bytes.length} bytes, and the limit is ${limit}`);
    this.uint(bytes.length + bias);
    if (bytes.length > 0) this.#fields.push(bytes);
    this.#size += bytes.length;
    return bytes.length;
  }

  duration(ms: number): void {
    if (!(ms >= 0 && ms <= MAX_MS)) throw new RangeError("a delay or a TTL cannot be negative or forever");
    this.uint(2 * Math.round(ms * 1e6));
  }

  finish(): Buffer {
    const out = Buffer.allocUnsafe(this.#size);
    let at = 0;
    for (const field of this.#fields) {
      if (typeof field === "number") {
        out[at++] = field;
      } else {
        out.set(field, at);
        at += field.length;
      }
    }
    return out;
  }
}

/** Also checks the event, so that one which the server would refuse cannot fail a shared batch. */
export function encodeEvent(event: Event): Buffer {
  if (typeof event !== "object" || event instanceof Uint8Array) throw new TypeError("an event must be an object, such as { body }");
  for (const name in event) if (!FIELDS.has(name)) throw new TypeError(`an event has no field ${name}`);
  const w = new Writer();
  w.bytes(event.key, event.key?.length ? 1 : 0, "key", MAX_KEY_BYTES);
  w.bytes(event.type, 0, "type", MAX_LABEL_BYTES);
  w.bytes(event.version, 0, "version", MAX_LABEL_BYTES);
  w.bytes(event.contentType, 0, "content type", MAX_LABEL_BYTES);
  const headers = event.headers ? Object.entries(event.headers).sort(([a], [b]) => (a < b ? -1 : 1)) : [];
  w.uint(headers.length);
  let headerBytes = 0;
  for (const [name, value] of headers) {
    headerBytes += w.bytes(name, 0, "header's name", MAX_HEADER_BYTES) + w.bytes(value, 1, "header", MAX_HEADER_BYTES);
  }
  if (headers.length > MAX_HEADERS || headerBytes > MAX_HEADER_BYTES) {
    throw new RangeError(`the headers are over the limit of ${MAX_HEADERS}, or of ${MAX_HEADER_BYTES} bytes together`);
  }
  if (event.tombstone && event.body?.length) throw new RangeError("a tombstone cannot have a body");
  w.bytes(event.body, event.tombstone ? 0 : 1, "body", MAX_BODY_BYTES);
  w.bytes(event.dedupKey, 0, "dedup key", MAX_LABEL_BYTES);
  const priority = event.priority ?? 0;
  if ((priority & 0xff) !== priority) throw new RangeError("a priority must be from 0 to 255");
  w.uint(priority);
  w.duration(event.delayMs ?? 0);
  w.uint(event.ttlMs === undefined ? 0 : 1);
  if (event.ttlMs !== undefined) w.duration(event.ttlMs);
  return w.finish();
}

export function eventJson(event: Event): object {
  encodeEvent(event);
  const exact = (value: string | Uint8Array = "") => toBytes(value).toString("base64");
  return {
    body_base64: exact(event.body) || undefined,
    key_base64: exact(event.key) || undefined,
    headers_base64: event.headers && Object.fromEntries(Object.entries(event.headers).map(([name, value]) => [name, exact(value)])),
    type: event.type,
    version: event.version,
    content_type: event.contentType,
    dedup_key: event.dedupKey,
    priority: event.priority,
    delay: event.delayMs ? duration(event.delayMs) : undefined,
    ttl: event.ttlMs === undefined ? undefined : duration(event.ttlMs),
    tombstone: event.tombstone,
  };
}

export function encodeAcks(receipts: readonly string[], duplicate: boolean): Buffer {
  const w = new Writer();
  w.uint(duplicate ? 1 : 0);
  for (const receipt of receipts) w.bytes(receipt, 1, "receipt", MAX_LABEL_BYTES);
  return message(receipts.length, [w.finish()]);
}

const malformed = () => new WaybillError(`the answer is not valid ${MEDIA_TYPE}`);

class Reader {
  readonly #data: Buffer;
  #at = 8;

  constructor(data: Buffer) {
    if (data.length < 8 || data.readBigUInt64LE() > data.length) throw malformed();
    this.#data = data;
  }

  get more(): boolean {
    return this.#at < this.#data.length;
  }

  items<T>(read: () => T): T[] {
    return Array.from({ length: this.#data.readUInt32LE() }, read);
  }

  uint(): number {
    for (let n = 0, weight = 1; ; weight *= 0x80) {
      const byte = this.#data[this.#at++];
      if (byte === undefined) throw malformed();
      n += (byte & 0x7f) * weight;
      if (byte < 0x80) return n;
    }
  }

  signed(): number {
    const n = this.uint();
    return n % 2 ? -(n + 1) / 2 : n / 2;
  }

  text(bias = 0): string {
    const length = this.uint() - bias;
    return length > 0 ? toText(this.#data, this.#skip(length), this.#at) : "";
  }

  bytes(): Buffer | undefined {
    const length = this.uint() - 1;
    return length < 0 ? undefined : this.#data.subarray(this.#skip(length), this.#at);
  }

  #skip(length: number): number {
    if ((this.#at += length) > this.#data.length) throw malformed();
    return this.#at - length;
  }
}

export function decodePlacements(data: Buffer): Placement[] {
  const r = new Reader(data);
  return r.items(() => ({ id: r.text(1), partition: r.signed(), offset: r.signed(), duplicate: r.uint() > 0, overflowed: r.uint() > 0 }));
}

export function decodeResults(data: Buffer): boolean[] {
  const r = new Reader(data);
  return r.items(() => r.uint() > 0);
}

export function decodeDeliveries(data: Buffer): Delivery[] {
  const r = new Reader(data);
  const keyEnding = r.text();
  const leaseMs = r.signed() / 1e6;
  const deliveries = r.items(() => {
    const eventId = r.text(1);
    const delivery: Delivery = {
      eventId,
      idempotencyKey: eventId + keyEnding,
      leaseMs,
      receipt: r.text(1),
      attempt: r.uint(),
      generation: r.uint(),
      topic: r.text(),
      time: new Date(r.signed()),
      key: r.text(1),
      type: r.text(),
      version: r.text(),
      contentType: r.text(),
      headers: {},
      body: NOTHING,
      tombstone: false,
      fromServer: false,
    };
    const headers: [string, string][] = [];
    for (let left = r.uint(); left > 0; left--) headers.push([r.text(), r.text(1)]);
    if (headers.length > 0) delivery.headers = Object.fromEntries(headers);
    const body = r.bytes();
    if (body) delivery.body = body;
    else delivery.tombstone = true;
    return delivery;
  });
  while (r.more) {
    const delivery = deliveries[r.uint()];
    if (!delivery) throw malformed();
    delivery.fromServer = true;
  }
  return deliveries;
}
