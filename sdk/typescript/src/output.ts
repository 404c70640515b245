import type { Event } from "./types.js";
import { eventJson } from "./wire.js";

/** Collects the events of one transaction. It copies them, and sends nothing by itself. */
export class Output {
  /** @internal */
  readonly entries: string[] = [];

  /** Adds events for a topic. */
  publish(topic: string, ...events: Event[]): this {
    return this.#add({ topic }, events);
  }

  /** Adds events that go straight to a subscription. */
  enqueue(subscription: string, ...events: Event[]): this {
    return this.#add({ subscription }, events);
  }

  #add(destination: object, events: Event[]): this {
    if (events.length > 0) this.entries.push(JSON.stringify({ ...destination, events: events.map(eventJson) }));
    return this;
  }
}
