import { Api } from "./api.js";
import { type ConsumeOptions, Consumer, type Handler, type Processor } from "./consumer.js";
import type { Failure } from "./errors.js";
import type { Output } from "./output.js";
import { Publisher, type PublisherOptions } from "./publisher.js";
import { type ClientOptions, DEFAULT_SERVER, Transport } from "./transport.js";
import type { Delivery, Event, Placement, Transacted } from "./types.js";
import { encodeEvent } from "./wire.js";

export interface ReceiveOptions {
  /** The most deliveries to lease: 1 by default. */
  max?: number;
  /** How long to wait for the first: not at all by default. */
  waitMs?: number;
  /** The subscription's by default. */
  leaseMs?: number;
  signal?: AbortSignal;
}

/** Acks and publishes, of which all happen or none. */
export interface Transaction {
  /** The receipts of each subscription. */
  acks?: Record<string, readonly string[]>;
  output?: Output;
  /** Makes it safe to repeat a transaction that has no receipt. */
  idempotencyKey?: string;
}

/** Talks to one server. Making one sends no request, and there is nothing to close. */
export class Client {
  readonly #api: Api;

  constructor(server: string = DEFAULT_SERVER, options: ClientOptions = {}) {
    this.#api = new Api(new Transport(server, options));
  }

  /** Resolves once the event is durable. However many attempts reach the server, it is stored once. */
  async publish(topic: string, event: Event): Promise<Placement> {
    return (await this.publishBatch(topic, [event]))[0] as Placement;
  }

  /** Publishes several events, of which all are stored or none. */
  async publishBatch(topic: string, events: readonly Event[]): Promise<Placement[]> {
    return this.#api.publish("topics", topic, events.map(encodeEvent));
  }

  /** Sends a batch straight to one subscription, with no topic between. */
  async enqueue(subscription: string, events: readonly Event[]): Promise<Placement[]> {
    return this.#api.publish("subscriptions", subscription, events.map(encodeEvent));
  }

  /** Returns a publisher that gathers single events into batches. Close it to learn that all were stored. */
  publisher(topic: string, options: PublisherOptions = {}): Publisher {
    return new Publisher(this.#api, topic, options);
  }

  /** Calls the handler for each delivery until stopped. It extends leases, batches acks and rides out restarts of the server. */
  consume(subscription: string, handler: Handler, options: ConsumeOptions = {}): Promise<void> {
    return this.process(subscription, (delivery, _output, signal) => handler(delivery, signal), options);
  }

  /** Consumes, and publishes what the processor gives to its output in the commit that acks the delivery. */
  async process(subscription: string, processor: Processor, options: ConsumeOptions = {}): Promise<void> {
    await new Consumer(this.#api.transport, subscription, processor, options).run();
  }

  /** Acks and publishes in one commit. A stale receipt gives status 409. */
  transact({ acks = {}, output, idempotencyKey }: Transaction): Promise<Transacted> {
    return this.#api.transact(acks, output?.entries ?? [], idempotencyKey);
  }

  /** Leases deliveries, for a loop of your own. It is not retried. */
  receive(subscription: string, { max = 1, waitMs = 0, leaseMs, signal }: ReceiveOptions = {}): Promise<Delivery[]> {
    return new Api(this.#api.transport, signal).receive(subscription, max, waitMs, leaseMs);
  }

  /** Settles deliveries. Here and in nack, extend and release, false marks a stale receipt. */
  ack(subscription: string, receipts: readonly string[], { duplicate = false } = {}): Promise<boolean[]> {
    return this.#api.ack(subscription, receipts, duplicate);
  }

  /** Records a failed attempt. */
  nack(subscription: string, receipts: readonly string[], failure: Failure): Promise<boolean[]> {
    return this.#api.nack(subscription, receipts, failure);
  }

  /** Makes leases end that long from now. */
  extend(subscription: string, receipts: readonly string[], leaseMs: number): Promise<boolean[]> {
    return this.#api.extend(subscription, receipts, leaseMs);
  }

  /** Gives back deliveries that were never worked on, at no cost to their retry budget. */
  release(subscription: string, receipts: readonly string[]): Promise<boolean[]> {
    return this.#api.release(subscription, receipts);
  }

  /** Calls any JSON route, once. path() escapes the names in a route. */
  async request<T = unknown>(method: string, route: string, body?: unknown): Promise<T> {
    if (!route.startsWith("/")) throw new RangeError("a route must start with /, as /v1/status does");
    const answer = await this.#api.transport.once({ method: method.toUpperCase(), route, body: JSON.stringify(body) });
    return (answer.length > 0 ? JSON.parse(answer.toString()) : undefined) as T;
  }
}
