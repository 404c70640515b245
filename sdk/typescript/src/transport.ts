// Sends requests, and decides when to repeat them.

import { setTimeout as sleep } from "node:timers/promises";

import { asError, codesOf, WaybillError } from "./errors.js";

export const DEFAULT_SERVER = "http://127.0.0.1:7420";

export const ATTEMPT_TIMEOUT_MS = 60_000;
const FIRST_BACKOFF_MS = 25;
const MAX_BACKOFF_MS = 2000;
const RETRYABLE_STATUSES = [408, 429, 502, 503, 504];
const RATE_QUOTA = "publish_bytes_per_second";

export interface ClientOptions {
  /** Sent as a bearer token or, with user, by basic authentication. */
  secret?: string;
  user?: string;
  /** The user's own by default. */
  namespace?: string;
  /** How long a publish, transaction or report is retried: 30 s by default. */
  retryForMs?: number;
  /** Used in place of the global fetch, as for a client certificate or a proxy. */
  fetch?: typeof fetch;
}

export interface Call {
  method?: string;
  route: string;
  headers?: Record<string, string>;
  body?: string | Buffer;
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Joins segments into a route for Client.request, escaping each. */
export function path(...segments: string[]): string {
  // fetch resolves these however they are escaped, and would then call another route.
  if (segments.some((s) => s === "." || s === "..")) throw new RangeError("fetch cannot send the names . and ..");
  return segments.map((s) => `/${encodeURIComponent(s)}`).join("");
}

/** Spaces the retries of one request. */
export class Backoff {
  #ceilingMs = 0;

  /** Returns early if the signal is aborted. */
  async wait(error: WaybillError, signal?: AbortSignal): Promise<void> {
    this.#ceilingMs = Math.min(Math.max(2 * this.#ceilingMs, FIRST_BACKOFF_MS), MAX_BACKOFF_MS);
    const ms = Math.max((this.#ceilingMs * (1 + Math.random())) / 2, Math.min(error.retryAfterMs, MAX_BACKOFF_MS));
    await sleep(ms, undefined, { signal }).catch(() => undefined);
  }
}

export class Transport {
  readonly #base: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json", accept: "application/json" };
  readonly #retryForMs: number;
  readonly #fetch: typeof fetch;

  constructor(server: string, options: ClientOptions) {
    const url = URL.canParse(server) ? new URL(server) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol) || url.search || url.hash) {
      // The URL is left out because it may hold a password.
      throw new TypeError(`the server must be an http or https URL, such as ${DEFAULT_SERVER}`);
    }
    this.#base = url.origin + url.pathname.replace(/\/$/, "");
    this.#retryForMs = options.retryForMs ?? 30_000;
    this.#fetch = options.fetch ?? fetch;
    let [user, secret] = [options.user, options.secret?.trim() ?? ""];
    if (url.password && !secret) [user, secret] = [decodeURIComponent(url.username), decodeURIComponent(url.password)];
    if (user) this.#headers.authorization = `Basic ${Buffer.from(`${user}:${secret}`).toString("base64")}`;
    else if (secret) this.#headers.authorization = headerValue(`Bearer ${secret}`, "secret");
    if (options.namespace) this.#headers["waybill-namespace"] = headerValue(options.namespace, "namespace");
  }

  async once({ method = "POST", route, headers, body, timeoutMs = ATTEMPT_TIMEOUT_MS, signal }: Call): Promise<Buffer> {
    signal?.throwIfAborted();
    const attempt = new AbortController();
    const abort = () => attempt.abort(new DOMException("the request timed out", "TimeoutError"));
    const timer = setTimeout(abort, timeoutMs);
    signal?.addEventListener("abort", abort);
    let response: Response, answer: Buffer;
    try {
      // A redirect may turn a write into a GET, whose success would pass for the write's.
      const init = { method, headers: { ...this.#headers, ...headers }, body, redirect: "manual", signal: attempt.signal } as const;
      response = await this.#fetch(this.#base + route, init);
      answer = Buffer.from(await response.arrayBuffer());
    } catch (cause) {
      signal?.throwIfAborted();
      const error = asError(cause);
      const why = error.cause instanceof Error && error.cause.message ? error.cause.message : error.message;
      // A TypeError with no cause is a request that fetch would not send.
      const lasting = (error instanceof TypeError && !error.cause) || /CERT|UNABLE_TO_VERIFY/.test(codesOf(error));
      throw new WaybillError(`no answer from ${this.#base}: ${why}`, { retryable: !lasting, cause });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
    if (!response.ok) throw refusal(response, answer);
    return answer;
  }

  /** For a request that is safe to repeat, because it has an idempotency key or names one attempt. */
  async retried(call: Call): Promise<Buffer> {
    const backoff = new Backoff();
    for (let giveUpAt: number | undefined; ; ) {
      try {
        return await this.once(call);
      } catch (error) {
        if (!(error instanceof WaybillError) || !error.retryable) throw error;
        // Waiting is sure to end a refusal by the namespace's rate, so that never uses up the time.
        if (giveUpAt === undefined || error.quota === RATE_QUOTA) giveUpAt = performance.now() + this.#retryForMs;
        if (performance.now() >= giveUpAt) throw error;
        await backoff.wait(error, call.signal);
      }
    }
  }
}

/** fetch sends each character as one byte, and would quote a secret that it refused. */
export function headerValue(text: string, what: string): string {
  if (/\p{Cc}/u.test(text)) throw new TypeError(`the ${what} holds a control character`);
  return Buffer.from(text).toString("latin1");
}

function refusal({ status, statusText, headers }: Response, body: Buffer): WaybillError {
  let detail: unknown;
  try {
    detail = (JSON.parse(body.toString()) as { detail?: unknown }).detail;
  } catch {
    // A proxy's answer need not be a problem. The status is then all there is to say.
  }
  return new WaybillError(typeof detail === "string" ? detail : `the server answered ${status} ${statusText}`, {
    status,
    retryable: RETRYABLE_STATUSES.includes(status),
    retryAfterMs: 1000 * Number(headers.get("retry-after")) || 0,
    quota: headers.get("waybill-quota") ?? "",
  });
}
