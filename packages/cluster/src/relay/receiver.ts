import type { Entry } from "keelson";
import { entriesToRead, LaneMirror, type MirroredWatch, type View } from "keelson/hosting";
import { type Head, type Message, sessionKey } from "./protocol.ts";
import { WORKERS } from "./seal.ts";
import type { Wire } from "./wire.ts";

/** How long a new watcher waits for a session's holder, which may be dead or no node, before it reads the store. */
const PATIENCE_MS = 250;

/** What the receiver needs of its node's follower. */
export interface Following {
  /** The lease under which another process holds a session now, if one does. */
  ownerOf(id: string): Promise<string | undefined>;
  /** Shows a session to its followers, after `prepare` and with no other view in between. */
  show(id: string, prepare: (view: View) => Promise<void>): Promise<void>;
  /** Has the next poll show it, even if it has not changed. */
  showAgain(id: string): void;
}

/** The watching node's side of the relay: it has one `RemoteLane` for each lane that is watched here. */
export class Receiver {
  readonly wire: Wire;
  readonly following: Following;
  /** The lanes that the workers have been asked for. */
  readonly byTicket = new Map<number, RemoteLane>();
  /** The sessions that run here, and need no relay. */
  readonly here = new Set<string>();
  readonly #sessions = new Map<string, Map<string, RemoteLane>>();
  #lastTicket = 0;

  constructor(wire: Wire, following: Following) {
    this.wire = wire;
    this.following = following;
    const each = (act: (lane: RemoteLane) => void) => {
      for (const lanes of this.#sessions.values()) for (const lane of lanes.values()) act(lane);
    };
    wire.on("message", (from, message) => {
      if (message.kind === "repeat") for (const lane of this.byTicket.values()) lane.sendWant(from);
      else if ("ticket" in message) this.byTicket.get(message.ticket)?.hear(from, message);
    });
    wire.on("lost", (from) => each((lane) => lane.lose(from)));
    wire.on("cut", () => each((lane) => lane.drop()));
    wire.on("open", () => each((lane) => lane.want()));
    wire.on("tick", () => {
      each((lane) => lane.tick());
      if (this.byTicket.size > 0) void wire.send(WORKERS, { kind: "wanting", count: this.byTicket.size });
    });
  }

  /** Adds a watcher to a lane, until `leave`. */
  join(id: string, name: string, watchedTail: number | undefined): RemoteLane {
    const tail = entriesToRead(watchedTail);
    const lanes = this.#sessions.get(id) ?? new Map<string, RemoteLane>();
    const lane = lanes.get(keyOf({ name, tail })) ?? new RemoteLane(this, id, name, tail);
    this.#sessions.set(id, lanes.set(keyOf(lane), lane));
    lane.watchers++;
    return lane;
  }

  leave(lane: RemoteLane): void {
    if (--lane.watchers > 0) return;
    lane.drop();
    const lanes = this.#sessions.get(lane.id);
    if (lanes?.delete(keyOf(lane)) && lanes.size === 0) this.#sessions.delete(lane.id);
  }

  /** The session runs here from now on. */
  attach(id: string): void {
    this.here.add(id);
    for (const lane of this.#sessions.get(id)?.values() ?? []) lane.drop();
  }

  release(id: string): void {
    this.here.delete(id);
    for (const lane of this.#sessions.get(id)?.values() ?? []) lane.want();
  }

  newTicket(): number {
    return ++this.#lastTicket;
  }
}

/** Watchers share a mirror if they want as much of its transcript. */
function keyOf({ name, tail }: Pick<RemoteLane, "name" | "tail">): string {
  return `${tail} ${name}`;
}

/** What one holder sends under the present ticket. */
interface Stream {
  readonly from: string;
  readonly owner: string | undefined;
  readonly mirror: LaneMirror;
  /** Resolves when the mirror is live, or has been given up. */
  loaded?: Promise<void>;
}

/** A lane that is watched here, and may run on another node. Its watchers all hear one mirror, or all read the store. */
export class RemoteLane {
  readonly id: string;
  readonly name: string;
  readonly tail: number | undefined;
  watchers = 0;
  readonly #receiver: Receiver;
  /** The new watchers that wait to be told, by the number of their question. */
  readonly #asking = new Map<number, () => void>();
  #asked = 0;
  #ticket: number | undefined;
  #stream: Stream | undefined;
  /** The last commit that a watcher was shown from the store. A head from before it would take them back. */
  #shownSeq = 0;
  /** A watcher has had a snapshot, or is getting one. */
  #hasBegun = false;
  /** After a failure it is wanted again at once, but only once for each tick. */
  #hasRetried = false;

  constructor(receiver: Receiver, id: string, name: string, tail: number | undefined) {
    this.#receiver = receiver;
    this.id = id;
    this.name = name;
    this.tail = tail;
  }

  /** A watch of its mirror. If there is none, the caller shows `view`. */
  watch(view?: View): MirroredWatch | undefined {
    this.#hasBegun = true;
    const watch = this.#stream?.mirror.watch();
    if (!watch && view) this.#shownSeq = view.session.lastSeq;
    return watch;
  }

  /** Resolves when its mirror has all that happened before this call, or when it has no mirror. */
  async catchUp(): Promise<void> {
    const { wire, following, here } = this.#receiver;
    if (here.has(this.id)) return;
    if (!(await following.ownerOf(this.id))) return this.#stream && this.#fail();
    await wire.start();
    if (!wire.isOpen || here.has(this.id)) return;
    const asked = ++this.#asked;
    const cancel = wire.clock.setTimer(() => this.#fail(), PATIENCE_MS);
    await new Promise<void>((resolve) => {
      this.#asking.set(asked, resolve);
      this.#takeTicket();
      this.sendWant(WORKERS, asked);
    });
    cancel();
    await this.#stream?.loaded;
  }

  /** Tells the workers, unless they know or there is no need. */
  want(): void {
    const { wire, here } = this.#receiver;
    if (this.#ticket !== undefined || this.watchers === 0 || here.has(this.id)) return;
    if (!wire.isOpen) return void wire.start();
    this.#takeTicket();
    this.sendWant(WORKERS);
  }

  sendWant(to: string, asked?: number): void {
    const [ticket, session] = [this.#ticket as number, sessionKey(this.id)];
    void this.#receiver.wire.send(to, {
      kind: "want",
      ticket,
      session,
      lane: this.name,
      tail: this.tail,
      asked,
    });
  }

  /** Gives up its ticket. */
  drop(): void {
    const ticket = this.#ticket;
    if (ticket === undefined) return;
    this.#ticket = undefined;
    this.#receiver.byTicket.delete(ticket);
    void this.#receiver.wire.send(WORKERS, { kind: "drop", ticket });
    this.#endStream();
  }

  hear(from: string, message: Message): void {
    const stream = this.#stream?.from === from ? this.#stream : undefined;
    if (message.kind === "head") {
      this.#begin(from, message);
    } else if (message.kind === "event") {
      // With no stream at all, its head was lost. One from another node has been overtaken.
      if (stream ? !stream.mirror.push(message.event) : !this.#stream) this.#fail();
    } else if (message.kind === "told" && stream) {
      this.#resumeUpTo(message.asked);
    } else if (message.kind === "end" && stream === this.#stream) {
      this.#endStream();
    }
  }

  lose(from: string): void {
    if (this.#stream?.from === from) this.#fail();
  }

  /** A worker that has lost its session may not know it for a while, so the store is asked who holds it. */
  tick(): void {
    this.#hasRetried = false;
    this.want();
    const stream = this.#stream;
    if (stream) this.#checkOwner(stream).catch(() => stream === this.#stream && this.#fail());
  }

  #begin(from: string, head: Head): void {
    this.#stream?.mirror.stop();
    const stream: Stream = { from, owner: head.owner, mirror: new LaneMirror(head.snapshot) };
    this.#stream = stream;
    // If the store is at fault, reading it in place of the mirror says so.
    stream.loaded = this.#load(stream, head).catch(() => {
      if (stream === this.#stream) this.#fail();
    });
  }

  async #load(stream: Stream, { seq, transcript }: Head): Promise<void> {
    const checkCurrent = () => {
      if (stream !== this.#stream || seq < this.#shownSeq) throw new Error("It has been overtaken.");
    };
    const start = (entries: readonly Entry[]) => {
      checkCurrent();
      stream.mirror.start(entries);
    };
    // Watchers who have begun must be told, and need a view to see that it is still the same session.
    if (transcript && !this.#hasBegun) {
      await this.#checkOwner(stream);
      if (!this.#hasBegun) return start(transcript);
    }
    await this.#receiver.following.show(this.id, async ({ session }) => {
      checkCurrent();
      const reading = transcript ?? stream.mirror.readTranscript(session, this.tail);
      const [entries] = await Promise.all([reading, this.#checkOwner(stream)]);
      start(entries);
    });
  }

  async #checkOwner({ owner }: Stream): Promise<void> {
    if (!owner || owner !== (await this.#receiver.following.ownerOf(this.id)))
      throw new Error("Its sender no longer holds the session.");
  }

  #takeTicket(): void {
    this.#ticket ??= this.#receiver.newTicket();
    this.#receiver.byTicket.set(this.#ticket, this);
  }

  #fail(): void {
    this.drop();
    if (!this.#hasRetried) this.want();
    this.#hasRetried = true;
  }

  #endStream(): void {
    if (this.#stream) this.#receiver.following.showAgain(this.id);
    this.#stream?.mirror.stop();
    this.#stream = undefined;
    this.#resumeUpTo(this.#asked);
  }

  #resumeUpTo(last: number): void {
    for (const [asked, resume] of this.#asking) if (asked <= last && this.#asking.delete(asked)) resume();
  }
}
