import { inspect } from "node:util";

const CLASSES = ["timeout", "rate_limited", "auth", "unavailable", "rejected", "worker_lost", "gone", "invalid_payload"] as const;
const MAX_EXCERPT_BYTES = 256;

export type ErrorClass = (typeof CLASSES)[number];

/** A request was refused, or got no answer. */
export class WaybillError extends Error {
  override name = "WaybillError";
  /** The HTTP status, or 0 if there was none. */
  readonly status: number;
  /** The same request may work later. It may also have worked already. */
  readonly retryable: boolean;
  readonly retryAfterMs: number;
  /** The namespace's quota that refused the request, if one did. */
  readonly quota: string;

  constructor(message: string, details: ErrorOptions & { status?: number; retryable?: boolean; retryAfterMs?: number; quota?: string } = {}) {
    super(message, details);
    this.status = details.status ?? 0;
    this.retryable = details.retryable ?? false;
    this.retryAfterMs = details.retryAfterMs ?? 0;
    this.quota = details.quota ?? "";
  }
}

/** Throw this in a handler to give the failure a class. invalid_payload makes a dead letter at once. */
export class Failure extends Error {
  override name = "Failure";
  readonly errorClass: ErrorClass;
  /** The next attempt waits at least this long. */
  readonly retryAfterMs: number;

  constructor(errorClass: ErrorClass, message: string = errorClass, options: ErrorOptions & { retryAfterMs?: number } = {}) {
    if (!CLASSES.includes(errorClass)) throw new RangeError(`${errorClass} is not one of ${CLASSES.join(", ")}`);
    if (!Number.isFinite(options.retryAfterMs ?? 0)) throw new RangeError("retryAfterMs must be a number");
    super(message, options);
    this.errorClass = errorClass;
    this.retryAfterMs = Math.max(options.retryAfterMs ?? 0, 0);
  }

  /** As much of the message as a delivery record keeps. */
  get excerpt(): string {
    // As a stream, the decoder holds back a character that was cut.
    return new TextDecoder().decode(Buffer.from(this.message).subarray(0, MAX_EXCERPT_BYTES), { stream: true });
  }
}

/** Throw this in a handler for a repeat that it recognised and did not apply again. */
export class Duplicate extends Error {
  override name = "Duplicate";
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(typeof thrown === "string" ? thrown : inspect(thrown));
}

/** The names and codes of an error and its causes. fetch keeps the telling one a level down. */
export function codesOf(error: unknown, depth = 4): string {
  if (!(error instanceof Error) || depth === 0) return "";
  return `${error.name} ${"code" in error ? String(error.code) : ""} ${codesOf(error.cause, depth - 1)}`;
}

export function failureOf(error: Error): Failure {
  if (error instanceof Failure) return error;
  const codes = codesOf(error);
  if (/TimeoutError|ETIMEDOUT/.test(codes)) return new Failure("timeout", error.message);
  const unreachable = /ECONN|ENOTFOUND|EAI_AGAIN|UNREACH|EPIPE|UND_ERR_SOCKET/.test(codes);
  return new Failure(unreachable ? "unavailable" : "rejected", error.message);
}
