// Checks the signature of a push, and answers it.

import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";

import type { Handler } from "./consumer.js";
import { asError, Duplicate, type ErrorClass, Failure, failureOf } from "./errors.js";
import { toBytes, toText } from "./text.js";
import type { Delivery } from "./types.js";
import { MAX_BODY_BYTES } from "./wire.js";

const TOLERANCE_SECONDS = 300;
const STATUS_OF_CLASS: Partial<Record<ErrorClass, number>> = {
  timeout: 504,
  rate_limited: 429,
  auth: 401,
  unavailable: 503,
  gone: 410,
  invalid_payload: 422,
};

export class Verifier {
  readonly #keys: Buffer[];

  /** Takes a subscription's push secret, or several of which any will do. */
  constructor(secret: string, ...more: string[]) {
    this.#keys = [secret, ...more].map(signingKey);
  }

  /**
   * Returns the delivery of a push, or throws a Failure of the class auth.
   *
   * The signature vouches for body, idempotencyKey and eventId. Only TLS protects the other fields.
   */
  verify(headers: Headers | IncomingHttpHeaders, body: Uint8Array): Delivery {
    const entries: [string, unknown][] = headers instanceof Headers ? [...headers] : Object.entries(headers);
    const named = new Map(entries.map(([name, value]) => [name.toLowerCase(), String(value ?? "")]));
    const [key = "", id = "", timestamp = "", signatures = ""] = ["idempotency-key", "webhook-id", "webhook-timestamp", "webhook-signature"].map(
      (name) => named.get(name),
    );
    if (!signatures) throw unverified("it has no Webhook-Signature, so the subscription may have no push secret");
    // Otherwise a copy of a request could be made to take effect again under another key.
    if (!key || id !== `msg_${createHash("sha256").update(key).digest("hex").slice(0, 32)}`) {
      throw unverified("its Idempotency-Key is not the one that Webhook-Id stands for");
    }
    if (Math.abs(Date.now() / 1000 - count(timestamp)) > TOLERANCE_SECONDS) {
      throw unverified("its Webhook-Timestamp is more than five minutes from the receiver's clock");
    }
    checkSize(body.length);
    const expected = this.#keys.map((k) => Buffer.from(`v1,${createHmac("sha256", k).update(`${id}.${timestamp}.`).update(body).digest("base64")}`));
    const given = signatures.split(" ").map((signature) => Buffer.from(signature));
    if (!expected.some((a) => given.some((b) => a.length === b.length && timingSafeEqual(a, b)))) {
      throw unverified("its signature matches none of the receiver's secrets");
    }
    return deliveryOf(key, named, toBytes(body));
  }

  /**
   * Serves pushes, in Express or node:http, with a handler that consume could also run. The answer gives the
   * delivery record the same class. The handler's signal is aborted if Waybill hangs up.
   */
  endpoint(handler: Handler): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
    return async (request, response) => {
      const closed = new AbortController();
      response.once("close", () => response.writableEnded || closed.abort());
      try {
        await handler(this.verify(request.headers, await readBody(request)), closed.signal);
        response.writeHead(204).end();
      } catch (thrown) {
        answerError(response, asError(thrown));
      }
    };
  }
}

function signingKey(secret: string | undefined): Buffer {
  const text = secret?.trim();
  if (!text) throw new TypeError("a push secret cannot be empty");
  if (!text.startsWith("whsec_")) return Buffer.from(text);
  if (!/^whsec_[A-Za-z0-9+/]{2,}=*$/.test(text)) throw new TypeError("what follows whsec_ must be base64");
  return Buffer.from(text.slice("whsec_".length), "base64");
}

const unverified = (why: string) => new Failure("auth", `not a signed push: ${why}`);

const count = (text = "") => (/^\d{1,15}$/.test(text) ? Number(text) : 0);

/** Unlike decodeURIComponent, this keeps bytes that are not UTF-8. */
const decode = (text = "") => toText(Buffer.from(text.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16))), "latin1"));

function checkSize(size: number): void {
  if (size > MAX_BODY_BYTES) throw new Failure("invalid_payload", `the body is over the limit of ${MAX_BODY_BYTES} bytes`);
}

async function readBody(request: IncomingMessage & { body?: unknown }): Promise<Buffer> {
  if (Buffer.isBuffer(request.body)) return request.body;
  if (request.readableDidRead) {
    throw new Failure("unavailable", "the signed bytes of the body are gone: put this route before express.json() and other body parsers");
  }
  checkSize(count(request.headers["content-length"]));
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    checkSize((size += chunk.length));
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function deliveryOf(idempotencyKey: string, named: Map<string, string>, body: Buffer): Delivery {
  const headers = [...named].flatMap(([name, value]): [string, string][] => {
    if (name.startsWith("waybill-header-")) return [[decode(name.slice("waybill-header-".length)), decode(value)]];
    if (name.startsWith("ce-")) return [[`ce_${decode(name.slice("ce-".length))}`, decode(value)]];
    return name === "traceparent" || name === "tracestate" ? [[name, value]] : [];
  });
  return {
    eventId: idempotencyKey.replace(/:.*/s, ""),
    idempotencyKey,
    receipt: "",
    leaseMs: 0,
    attempt: count(named.get("waybill-attempt")),
    generation: count(named.get("waybill-generation")),
    topic: "",
    key: decode(named.get("waybill-key")),
    type: decode(named.get("waybill-type")),
    version: decode(named.get("waybill-version")),
    contentType: named.get("content-type") ?? "",
    headers: Object.fromEntries(headers),
    body,
    tombstone: body.length === 0 && named.get("waybill-tombstone") === "true",
    fromServer: named.get("waybill-from-server") === "true",
  };
}

function answerError(response: ServerResponse, error: Error): void {
  if (error instanceof Duplicate) {
    response.writeHead(204, { "waybill-duplicate": "true" }).end();
    return;
  }
  if (!(error instanceof Failure)) console.warn("waybill: handling a push:", error);
  const { errorClass, retryAfterMs, excerpt } = failureOf(error);
  if (retryAfterMs > 0) response.setHeader("retry-after", Math.ceil(retryAfterMs / 1000));
  // Waybill takes a 409, like any 4xx with no meaning of its own, as rejected.
  response.writeHead(STATUS_OF_CLASS[errorClass] ?? 409, { "content-type": "text/plain; charset=utf-8" }).end(excerpt);
}
