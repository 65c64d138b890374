import type { AgentHarness, LaneSnapshot, Watch, WatchEvent } from "keelson";
import { findLane, jsonSize } from "keelson/hosting";
import { type Message, sessionKey, type Want } from "./protocol.ts";
import type { Wire } from "./wire.ts";

/** A head carries a transcript up to this size. A larger one would hold up other sessions' events. */
const HEAD_ENTRIES = 64;
const HEAD_BYTES = 32 * 1024;

/** A session that runs here, and the lease under which it does. */
interface Held {
  readonly harness: AgentHarness;
  readonly owner: string | undefined;
}

/** A lane that another node wants. */
interface Wish extends Pick<Want, "ticket" | "session" | "lane" | "tail"> {
  readonly from: string;
  /** Its latest question. The session may still be opening when that comes. */
  asked?: number | undefined;
  stream?: Stream | undefined;
}

/** The worker's side of the relay: it sends the lanes that other nodes want, while their sessions run here. */
export class Sender {
  readonly #wire: Wire;
  readonly #held = new Map<string, Held>();
  readonly #byNode = new Map<string, Map<number, Wish>>();
  readonly #bySession = new Map<string, Set<Wish>>();

  constructor(wire: Wire) {
    this.#wire = wire;
    wire.on("message", (from, message) => this.#hear(from, message));
    wire.on("lost", (from) => this.#forgetNode(from));
    wire.on("cut", () => {
      for (const from of this.#byNode.keys()) this.#forgetNode(from);
    });
    wire.on("tick", () => {
      const served = [...this.#held.keys()].flatMap((key) => [...(this.#bySession.get(key) ?? [])]);
      for (const to of new Set(served.map(({ from }) => from))) void wire.send(to, { kind: "sending" });
    });
  }

  attach(harness: AgentHarness, owner: string | undefined): void {
    const key = sessionKey(harness.session.id);
    const held = { harness, owner };
    this.#held.set(key, held);
    for (const wish of this.#bySession.get(key) ?? []) {
      wish.stream = new Stream(this.#wire, wish, held);
      void wish.stream.tell(wish.asked);
    }
  }

  release(harness: AgentHarness): void {
    const key = sessionKey(harness.session.id);
    this.#held.delete(key);
    for (const wish of this.#bySession.get(key) ?? []) {
      wish.stream?.end();
      wish.stream = undefined;
    }
  }

  #hear(from: string, message: Message): void {
    const wishes = this.#byNode.get(from);
    if (message.kind === "want") {
      const wish = wishes?.get(message.ticket) ?? this.#add(from, message);
      wish.asked = message.asked;
      void wish.stream?.tell(wish.asked);
    } else if (message.kind === "drop") {
      const wish = wishes?.get(message.ticket);
      if (wish) this.#forget(wish);
    } else if (message.kind === "wanting" && message.count !== (wishes?.size ?? 0)) {
      this.#forgetNode(from);
      void this.#wire.send(from, { kind: "repeat" });
    }
  }

  #add(from: string, { ticket, session, lane, tail }: Want): Wish {
    const wish: Wish = { from, ticket, session, lane, tail };
    this.#byNode.set(from, (this.#byNode.get(from) ?? new Map()).set(ticket, wish));
    this.#bySession.set(session, (this.#bySession.get(session) ?? new Set<Wish>()).add(wish));
    const held = this.#held.get(session);
    if (held) wish.stream = new Stream(this.#wire, wish, held);
    return wish;
  }

  /** If that node still lives, its next `wanting` brings its wishes back. */
  #forgetNode(from: string): void {
    for (const wish of this.#byNode.get(from)?.values() ?? []) {
      wish.stream?.end();
      this.#forget(wish);
    }
  }

  #forget(wish: Wish): void {
    wish.stream?.stop();
    const [ofNode, ofSession] = [this.#byNode.get(wish.from), this.#bySession.get(wish.session)];
    if (ofNode?.delete(wish.ticket) && ofNode.size === 0) this.#byNode.delete(wish.from);
    if (ofSession?.delete(wish) && ofSession.size === 0) this.#bySession.delete(wish.session);
  }
}

/** One watch of a lane here, sent to one node. */
class Stream {
  readonly #wire: Wire;
  readonly #wish: Wish;
  readonly #held: Held;
  readonly #opened: Promise<void>;
  #watch: Watch | undefined;
  /** Set while the wire holds its events back. */
  #heldBack: Promise<void> | undefined;
  #stopped = false;

  constructor(wire: Wire, wish: Wish, held: Held) {
    this.#wire = wire;
    this.#wish = wish;
    this.#held = held;
    // What has failed here is the session's to report. Its watchers read the store.
    this.#opened = this.#open().catch(() => this.end());
  }

  /** Says `told`, after all that has happened in the lane so far. */
  async tell(asked: number | undefined): Promise<void> {
    if (asked === undefined) return;
    await this.#opened;
    // A watch hands over its backlog within one turn of the event loop, unless it is held back again.
    while (this.#heldBack) await this.#heldBack.then(() => this.#wire.nextTurn());
    void this.#send({ kind: "told", ticket: this.#wish.ticket, asked });
  }

  end(): void {
    void this.#send({ kind: "end", ticket: this.#wish.ticket });
    this.stop();
  }

  stop(): void {
    this.#stopped = true;
    this.#watch?.unsubscribe();
  }

  async #open(): Promise<void> {
    this.#watch = await (await findLane(this.#held.harness, this.#wish.lane))?.watch();
    if (!this.#watch || this.#stopped) return this.end();
    void this.#sendHead(this.#watch.snapshot);
    this.#watch.start((event) => {
      this.#heldBack = this.#pass(event)?.then(() => (this.#heldBack = undefined));
      return this.#heldBack;
    });
  }

  #pass(event: WatchEvent): Promise<void> | undefined {
    if (event.type === "resync") return this.#sendHead(event.snapshot);
    if (event.type !== "fault") return this.#send({ kind: "event", ticket: this.#wish.ticket, event });
    // The fault is this worker's. The session goes on from what is stored.
    this.end();
    return undefined;
  }

  #sendHead({ transcript: all, transcriptCut: _cut, ...snapshot }: LaneSnapshot): Promise<void> | undefined {
    const { harness, owner } = this.#held;
    const { ticket, tail = all.length } = this.#wish;
    if (snapshot.faulted) this.end();
    const wanted = all.slice(-tail);
    const transcript = wanted.length <= HEAD_ENTRIES && jsonSize(wanted) <= HEAD_BYTES ? wanted : undefined;
    return this.#send({ kind: "head", ticket, owner, seq: harness.session.lastSeq, snapshot, transcript });
  }

  #send(message: Message): Promise<void> | undefined {
    try {
      return this.#stopped ? undefined : this.#wire.send(this.#wish.from, message);
    } catch (error) {
      // To go on after an event that JSON cannot hold would leave a gap.
      this.end();
      throw error;
    }
  }
}
