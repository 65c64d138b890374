// Two ways to find by halves what a provider refuses. A provider can also refuse a request by a fluke, so a refusal that
// would cost something is asked for again.
import type { HistoryChange } from "@keelson/session";
import { messageTokens } from "../context/size.ts";
import { isForm, type Omission, textsOf } from "./changes.ts";
import { text, userMessage } from "./plain-forms.ts";
import { type Asking, type Refused, tiny } from "./trials.ts";

/** A stretch of a text, and the change that would leave that text out. */
export interface Piece {
  readonly words: string;
  readonly omission: Omission;
}

/** What is wrong with some text. */
export interface Sifted {
  /** What is refused for what it says. */
  readonly culprits: readonly Omission[];
  /** The tokens that are thought to fit, should size be the cause. */
  readonly window: number;
}

/** Pieces overlap, so that no word that a provider refuses is split between two. */
const PIECE_CHARS = 1000;
const OVERLAP_CHARS = 100;
/** The parts that are tried when changes of one sort are brought back. That is enough to try each of 20 by itself. */
const MAX_RESTORES = 40;
/** Once this many changes of one sort are known to be needed, one refusal is enough to keep another. */
const MAX_CONFIRMED = 4;
/** Once this many texts are refused, the older suspects are not told apart, since that could take thousands of requests. */
const MAX_CULPRITS = 32;

/**
 * Some of `offered` with which a request is taken, none of which can be spared, or undefined if all together do not help.
 * It starts from all of them and brings back halves, beginning with the later ones, which lose more.
 */
export function* fewest<Change extends HistoryChange>(
  offered: readonly Change[],
  isTaken: (changes: readonly Change[]) => Asking<boolean>,
): Asking<Change[] | undefined> {
  if (yield* isTaken([])) return [];
  if (!(yield* isTaken(offered)) && !(yield* isTaken(offered))) return undefined;
  let needed = [...offered];
  const positions = new Map(offered.map((change, index) => [change, index]));
  const nameOf = (changes: readonly Change[]) => changes.map((change) => positions.get(change)).join();
  // Once half of a refused part has come back, the other half would only ask the same again.
  const refused = new Set([nameOf([])]);
  for (const areForms of [false, true]) {
    const parts = [offered.filter((change) => isForm(change) === areForms)];
    let confirmed = 0;
    for (let left = MAX_RESTORES; left > 0 && parts.length > 0; left--) {
      const part = new Set(parts.pop());
      if (part.size === 0) continue;
      const rest = needed.filter((change) => !part.has(change));
      let isSpare = !refused.has(nameOf(rest)) && (yield* isTaken(rest));
      if (!isSpare && part.size === 1 && confirmed++ < MAX_CONFIRMED) isSpare = yield* isTaken(rest);
      if (isSpare) needed = rest;
      else refused.add(nameOf(rest));
      if (!isSpare && part.size > 1) parts.push(...halves([...part]));
    }
  }
  return needed;
}

/** The text that a request shows, in pieces. */
export function piecesOf({ model, prompt, changes, own }: Refused): Piece[] {
  return textsOf(model, prompt.messages, changes).flatMap(({ words, omission }) =>
    Array.from({ length: Math.ceil(words.length / PIECE_CHARS) }, (_, index) => ({
      words: words.slice(index * PIECE_CHARS, (index + 1) * PIECE_CHARS + OVERLAP_CHARS).toWellFormed(),
      omission: own.includes(omission.at) ? { ...omission, kind: "prompt" } : omission,
    })),
  );
}

/**
 * Sends text by halves, with no history around it, to find what is refused for what it says. It stops at the first text
 * that is refused for its size. It gives undefined if probes are refused whatever they hold, since they then show nothing.
 */
export function* sift(
  refused: Refused,
  found: readonly HistoryChange[],
  pieces: readonly Piece[],
): Asking<Sifted | undefined> {
  function* isTaken(some: readonly Piece[]): Asking<boolean> {
    const prompt = () => tiny(refused, "probe", some.length > 0 ? [text(wordsIn(some))] : [], found).prompt();
    return yield { kind: "probe", prompt };
  }
  if (pieces.length === 0 || (yield* isTaken(pieces)))
    return { culprits: [], window: Math.ceil(tokensIn(pieces) / 2) };

  const culprits = new Map<string, Omission>();
  const nameOf = ({ omission: { at, block } }: Piece) => `${at} ${block}`;
  let longest: readonly Piece[] = [];
  const suspects = [pieces];
  for (let suspect = suspects.pop(); suspect; suspect = suspects.pop()) {
    const open = suspect.filter((piece) => !culprits.has(nameOf(piece)));
    let guilty: readonly Piece[] = [];
    if (culprits.size >= MAX_CULPRITS) {
      guilty = open.filter(({ omission }) => omission.kind !== "prompt");
    } else if (open.length === 1) {
      if (!(yield* isTaken(open))) guilty = open;
    } else if (open.length > 1) {
      const [older, newer] = halves(open);
      const taken = [];
      for (const half of [older, newer]) {
        if (yield* isTaken(half)) taken.push(half);
        else suspects.push(half);
      }
      longest = [longest, ...taken].reduce(longer);
      if (taken.length < 2 || open.length < suspect.length) continue;
      // As much text that is known to be harmless tells its size from what its halves say together.
      const harmless = longer(older, newer);
      if (!(yield* isTaken([...harmless, ...harmless]))) break;
      guilty = yield* accomplice(older, newer, isTaken);
    }
    if (guilty.length > 0 && !(yield* isTaken([])) && !(yield* isTaken([]))) return undefined;
    for (const piece of guilty) culprits.set(nameOf(piece), piece.omission);
  }
  return { culprits: [...culprits.values()], window: tokensIn(longest) };
}

/** Of some pieces that are refused only together with `others`, the one that is, or none. */
function* accomplice(
  pieces: readonly Piece[],
  others: readonly Piece[],
  isTaken: (some: readonly Piece[]) => Asking<boolean>,
): Asking<readonly Piece[]> {
  let suspect = pieces;
  while (suspect.length > 1) {
    const [older, newer] = halves(suspect);
    suspect = (yield* isTaken([...older, ...others])) ? newer : older;
  }
  return (yield* isTaken([...suspect, ...others])) ? [] : suspect;
}

function wordsIn(pieces: readonly Piece[]): string {
  return pieces.map(({ words }) => words).join("\n");
}

function tokensIn(pieces: readonly Piece[]): number {
  return messageTokens(userMessage([text(wordsIn(pieces))], 0));
}

function longer(first: readonly Piece[], second: readonly Piece[]): readonly Piece[] {
  const lengthOf = (pieces: readonly Piece[]) => pieces.reduce((sum, { words }) => sum + words.length, 0);
  return lengthOf(second) > lengthOf(first) ? second : first;
}

function halves<Item>(items: readonly Item[]): [Item[], Item[]] {
  const middle = Math.floor(items.length / 2);
  return [items.slice(0, middle), items.slice(middle)];
}
