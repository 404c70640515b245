// Keys and headers may hold any bytes. Those that are not UTF-8 become the lone surrogates U+DC80
// to U+DCFF in a string, so a key that is passed on stays the same key.

import { isUtf8 } from "node:buffer";

const ESCAPED = /([\udc80-\udcff])/u;
const ESCAPE_BASE = 0xdc00;

/** Returns the exact bytes of a delivery's key or header, even if they are not UTF-8. */
export function toBytes(value: string | Uint8Array): Buffer {
  if (value instanceof Uint8Array) return Buffer.isBuffer(value) ? value : Buffer.from(value.buffer, value.byteOffset, value.length);
  if (typeof value !== "string") throw new TypeError(`a string or a Uint8Array is needed, and this is of the type ${typeof value}`);
  if (!ESCAPED.test(value)) return Buffer.from(value);
  return Buffer.concat(value.split(ESCAPED).map((part, i) => (i % 2 ? Buffer.of(part.charCodeAt(0) - ESCAPE_BASE) : Buffer.from(part))));
}

export function toText(bytes: Buffer, start = 0, end = bytes.length): string {
  const text = bytes.toString("utf8", start, end);
  if (!text.includes("\ufffd") || isUtf8(bytes.subarray(start, end))) return text;
  return bytes.toString("latin1", start, end).replace(/[\x80-\xff]/g, (c) => String.fromCharCode(ESCAPE_BASE + c.charCodeAt(0)));
}
