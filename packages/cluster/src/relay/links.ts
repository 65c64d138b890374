// A link is one direction between two nodes, or from one to all workers. It carries texts of any size as numbered
// notifications. PostgreSQL keeps their order, so a number that was seen is a replay, and one that is skipped a loss.
import type { Notification } from "../backend.ts";
import { type Identity, seal, unseal, WORKERS } from "./seal.ts";

/** With its sender, number and seal, and in base 64, this is under the 8,000 bytes that a notification takes. */
const PIECE_BYTES = 5800;
/** The flags in a piece's first byte. */
const FIRST = 1;
const LAST = 2;

/** What a notification brings. */
export interface Arrival {
  readonly from: string;
  /** Something that was sent before it has not come. */
  readonly isAfterLoss: boolean;
  /** The text that it completes, if any. */
  readonly text: string | undefined;
}

interface Link {
  readonly key: Buffer;
  next: number;
}

/** The links of one identity. */
export class Links {
  readonly #identity: Identity;
  readonly #workersChannel: string;
  readonly #outgoing = new Map<string, Link & { readonly channel: string }>();
  /** None is ever dropped, or all that it has carried could be played again. */
  readonly #incoming = new Map<string, Link & { pieces?: Buffer[] | undefined }>();

  constructor(identity: Identity) {
    this.#identity = identity;
    this.#workersChannel = identity.channelOf(WORKERS);
  }

  get size(): number {
    return this.#incoming.size;
  }

  *pack(to: string, text: string): Generator<Notification> {
    const identity = this.#identity;
    const link = this.#outgoing.get(to) ?? {
      key: identity.keyOf(identity.address, to),
      channel: identity.channelOf(to),
      next: 0,
    };
    this.#outgoing.set(to, link);
    const bytes = Buffer.from(text);
    for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
      const end = start + PIECE_BYTES;
      const flags = Buffer.of((start === 0 ? FIRST : 0) | (end >= bytes.length ? LAST : 0));
      const number = link.next++;
      const sealed = seal(link.key, number, Buffer.concat([flags, bytes.subarray(start, end)]));
      yield { channel: link.channel, payload: `${identity.address} ${number} ${sealed}` };
    }
  }

  /** Nothing for a notification that is this node's own, was seen before, or was not sealed by a node. */
  unpack({ channel, payload }: Notification): Arrival | undefined {
    const [from = "", numeral, sealed = ""] = payload.split(" ");
    const { address } = this.#identity;
    if (from === address) return undefined;
    const to = channel === this.#workersChannel ? WORKERS : address;
    const name = `${from} ${to}`;
    const number = Number(numeral);
    let link = this.#incoming.get(name);
    let piece: Buffer;
    try {
      link ??= { key: this.#identity.keyOf(from, to), next: 0 };
      if (!Number.isSafeInteger(number) || number < link.next) return undefined;
      piece = unseal(link.key, number, sealed);
    } catch {
      return undefined;
    }
    this.#incoming.set(name, link);
    const isAfterLoss = number > link.next;
    link.next = number + 1;
    const flags = piece.readUInt8(0);
    const pieces = flags & FIRST ? [] : isAfterLoss ? undefined : link.pieces;
    pieces?.push(piece.subarray(1));
    link.pieces = flags & LAST ? undefined : pieces;
    return { from, isAfterLoss, text: pieces && flags & LAST ? Buffer.concat(pieces).toString() : undefined };
  }

  /** Lets go of the texts that a node has left unfinished. */
  abandon(from: string): void {
    for (const to of [WORKERS, this.#identity.address]) {
      const link = this.#incoming.get(`${from} ${to}`);
      if (link) link.pieces = undefined;
    }
  }
}
