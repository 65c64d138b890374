import { EventEmitter } from "node:events";
import type { Clock } from "keelson";
import type { Notification, RelayLine } from "../backend.ts";
import { type Repeating, repeat, sleep } from "../timing.ts";
import { Links } from "./links.ts";
import type { Message } from "./protocol.ts";
import { Identity, WORKERS } from "./seal.ts";

const TICK_MS = 1000;
/** Counted in ticks, so that a node which was itself held up does not take the others for silent. */
const SILENT_TICKS = 4;
/** NOTIFY locks the whole server until its commit, so all that a node has to say in this time shares one statement. */
const PACE_MS = 10;
/** Keeps that lock short. */
const PIECES_AT_ONCE = 64;
/** While this much waits to be sent, events wait in the backlogs of their watches, which are bounded. */
const OUTBOX_CHARS = 1024 * 1024;
/** Links are forgotten only with the identity that they lead to. */
const MAX_LINKS = 20_000;

interface WireEvents {
  message: [from: string, message: Message];
  /** Some of a node's messages have not come, or it has fallen silent. */
  lost: [from: string];
  /** It has connected. Other nodes take it for a new one each time. */
  open: [];
  /** Its connection has failed, with all that was under way. */
  cut: [];
  tick: [];
}

/** Messages between nodes, in order and sealed, on a connection of their own. Nothing is stored, or sent again. */
export class Wire extends EventEmitter<WireEvents> {
  readonly clock: Clock;
  readonly #isWorker: boolean;
  readonly #report: (error: unknown) => void;
  readonly #line: RelayLine;
  /** For how many ticks each node has not been heard. */
  readonly #silences = new Map<string, number>();
  readonly #outbox = new Map<string, string[]>();
  #outboxChars = 0;
  /** Those who wait for the outbox to be taken. */
  #waiting: (() => void)[] = [];
  #links: Links | undefined;
  #ticking: Repeating | undefined;
  #started: Promise<void> | undefined;
  #flushing: Promise<void> | undefined;
  #closed = false;

  constructor(line: RelayLine, clock: Clock, isWorker: boolean, report: (error: unknown) => void) {
    super();
    this.clock = clock;
    this.#isWorker = isWorker;
    this.#report = report;
    this.#line = line;
    line.onNotification = (notification) => this.#hear(notification);
    line.onCut = () => this.#cut();
  }

  get isOpen(): boolean {
    return this.#links !== undefined;
  }

  /** Connects, and stays connected. Resolves once the first try is over, however that went. */
  start(): Promise<void> {
    this.#started ??= new Promise((resolve) => {
      if (this.#closed) return resolve();
      this.#ticking = repeat(this.clock, TICK_MS, () => this.#tick().finally(resolve), this.#report);
      this.#ticking.trigger();
    });
    return this.#started;
  }

  /** A message is dropped unless the wire is open. A promise asks the caller to wait before it sends more. */
  send(to: string, message: Message): Promise<void> | undefined {
    if (!this.#links) return undefined;
    const text = JSON.stringify(message);
    const texts = this.#outbox.get(to) ?? [];
    this.#outbox.set(to, texts);
    texts.push(text);
    this.#outboxChars += text.length;
    this.#flushing ??= this.#flushAll();
    return this.#outboxChars > OUTBOX_CHARS
      ? new Promise((resolve) => this.#waiting.push(resolve))
      : undefined;
  }

  async nextTurn(): Promise<void> {
    await this.clock.nextTurn?.();
  }

  /** Sends what waits, first. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#started;
    await this.#ticking?.stop();
    await this.#flushing;
    this.#cut();
    await this.#line.close();
  }

  async #tick(): Promise<void> {
    if (this.#links && this.#links.size > MAX_LINKS) this.#cut();
    if (!this.#links) return this.#connect();
    for (const [from, ticks] of this.#silences) {
      this.#silences.set(from, ticks + 1);
      if (ticks < SILENT_TICKS) continue;
      this.#silences.delete(from);
      this.#links.abandon(from);
      this.emit("lost", from);
    }
    this.emit("tick");
  }

  async #connect(): Promise<void> {
    const identity = new Identity(await this.#line.readSecret());
    const heard = this.#isWorker ? [identity.address, WORKERS] : [identity.address];
    await this.#line.listen(heard.map((address) => identity.channelOf(address)));
    this.#links = new Links(identity);
    this.emit("open");
  }

  #cut(): void {
    if (!this.#links) return;
    this.#links = undefined;
    this.#silences.clear();
    this.#takeOutbox();
    this.emit("cut");
  }

  #hear(notification: Notification): void {
    const arrival = this.#links?.unpack(notification);
    if (!arrival) return;
    const { from, isAfterLoss, text } = arrival;
    this.#silences.set(from, 0);
    if (isAfterLoss) this.emit("lost", from);
    try {
      for (const message of JSON.parse(text ?? "[]") as Message[]) this.emit("message", from, message);
    } catch (error) {
      this.#report(error);
      this.emit("lost", from);
    }
  }

  async #flushAll(): Promise<void> {
    await this.nextTurn();
    for (let links = this.#links; links && this.#outbox.size > 0; links = this.#links) {
      const pace = sleep(this.clock, PACE_MS);
      // Nobody knows how much of it has arrived. An outage is reported when connecting fails too.
      await this.#flush(links).catch(() => links === this.#links && this.#cut());
      await pace;
    }
    this.#flushing = undefined;
  }

  async #flush(links: Links): Promise<void> {
    const pieces: Notification[] = [];
    const notify = () => this.#line.notify(pieces.splice(0));
    for (const [to, texts] of this.#takeOutbox()) {
      for (const piece of links.pack(to, `[${texts.join(",")}]`)) {
        if (pieces.length === PIECES_AT_ONCE) await notify();
        pieces.push(piece);
      }
    }
    await notify();
  }

  /** What goes to all workers is last, so that a `drop` overtakes no `want` that is repeated for one of them. */
  #takeOutbox(): [to: string, texts: string[]][] {
    const taken = [...this.#outbox].sort(([a], [b]) => Number(a === WORKERS) - Number(b === WORKERS));
    this.#outbox.clear();
    this.#outboxChars = 0;
    for (const resume of this.#waiting.splice(0)) resume();
    return taken;
  }
}
