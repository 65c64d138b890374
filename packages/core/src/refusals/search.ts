// The search for a history that a provider takes. It reads no error text, and learns only from which requests are taken.
//
// The search is a generator that yields each request and is told whether it was taken. Only those answers are stored.
// Playing them back gives the next request, so the search goes on after a crash, a wait or a move to another node.
//
// A request that is refused is free, and one that is taken is billed. So the questions are put by probes, which have short
// texts and a small output limit. The whole request is made only with changes that a probe has passed, or that cannot be
// fewer, and its answer is the turn's.
import type { HistoryChange, InputContent, Message } from "@keelson/session";
import { tokensOf } from "../context/size.ts";
import type { Recovery } from "../state/operation.ts";
import { blockedIn, candidates, guesses, noSystemRole } from "./candidates.ts";
import { adapt, attachmentsOf, isForm, type Omission, omissionOf, omit, wordsOf } from "./changes.ts";
import { type Prompt, text } from "./plain-forms.ts";
import { clipped, type Refused, type Trial, tiny, whole } from "./trials.ts";

/** How a search ends if no whole request was answered. */
export type Conclusion =
  /** The run fails with the provider's first error. It keeps `changes`, which leave out what was blocked. */
  | { readonly kind: "refused"; readonly changes?: readonly Omission[] }
  /** These parts of the run's own prompt are refused even by themselves. */
  | { readonly kind: "prompt"; readonly changes: readonly Omission[] }
  /** The text is taken in parts of up to `window` tokens, and not as a whole. */
  | { readonly kind: "size"; readonly window: number };

type Asking<Result> = Generator<Trial, Result, boolean>;

/** A stretch of one message's text. */
interface Piece {
  readonly at: number;
  readonly words: string;
}

/** Pieces overlap, so that no word that a provider refuses is split between two. */
const PIECE_CHARS = 1000;
const OVERLAP_CHARS = 100;
/** The probes that may go on bringing back changes of one sort. That is enough to try each of 20 by itself. */
const MAX_RESTORES = 40;

/** What a recovery does next. */
export function nextMove(refused: Refused, { cause, taken, doubt }: Recovery): Trial | Conclusion {
  // A template that takes no system role throws a 500 for that too.
  if (doubt === "control") return tiny(refused, "tiny", [], [noSystemRole(refused)]);
  const asking = cause === "filter" ? searchFiltered(refused) : search(refused, cause);
  let move = asking.next();
  for (const answer of taken) if (!move.done) move = asking.next(answer);
  return move.value;
}

function* search(refused: Refused, cause: Recovery["cause"]): Asking<Conclusion> {
  // The server may only just have come back.
  if (cause === "errors") yield whole(refused, []);
  for (const guess of guesses(refused)) {
    if (guess.length === 1) yield whole(refused, guess);
    else yield* askPlainer(refused, [], guess, clipped);
  }

  const found: HistoryChange[] = [];
  if (!(yield tiny(refused, "tiny", [], []))) {
    found.push(noSystemRole(refused));
    const hasSystem = adapt(refused.prompt, refused.changes).systemPrompt !== "";
    if (!hasSystem || !(yield tiny(refused, "tiny", [], found))) return { kind: "refused" };
  }
  const unwanted = yield* refusedAttachments(refused, found, ({ at }) => refused.own.includes(at));
  if (unwanted.length > 0) return { kind: "prompt", changes: unwanted };
  yield* askPlainer(refused, found, candidates(refused, found), clipped);

  // No form helps while the texts are whole, so the cause is in them: in what one says, or in their size.
  const { culprits, window } = yield* sift(refused, found, piecesOf(refused));
  const own = culprits.filter(({ kind }) => kind === "prompt");
  if (own.length > 0) return { kind: "prompt", changes: own };
  found.push(...culprits);
  if (culprits.length > 0) yield* askPlainer(refused, found, candidates(refused, found), clipped);
  if (!refused.canShrink) yield* askPlainer(refused, found, candidates(refused, found), (prompt) => prompt);
  return { kind: "size", window };
}

/** After two blocked prompts in a row, which may be innocent. Only the messages before the prompt are tried. */
function* searchFiltered(refused: Refused): Asking<Conclusion> {
  if (!(yield tiny(refused, "tiny", [], []))) return { kind: "refused" };
  const blocked = blockedIn(refused);
  const isEarlier = ({ at }: { readonly at: number }) => !blocked.some((change) => change.at === at);
  const { culprits } = yield* sift(refused, [], piecesOf(refused).filter(isEarlier));
  culprits.push(...(yield* refusedAttachments(refused, [], isEarlier)));
  if (culprits.length > 0) yield whole(refused, culprits);
  return { kind: "refused", changes: blocked };
}

/** Makes the whole request with the fewest of `offered` that a probe passes with, if any do. */
function* askPlainer(
  refused: Refused,
  found: readonly HistoryChange[],
  offered: readonly HistoryChange[],
  shorten: (prompt: Prompt) => Prompt,
): Asking<void> {
  const needed = yield* fewest(offered, function* (changes) {
    return yield { kind: "probe", prompt: () => shorten(whole(refused, [...found, ...changes]).prompt()) };
  });
  if (needed) yield whole(refused, [...found, ...needed]);
}

/** Of some images and files, those that the provider refuses in a history of nothing else. */
function* refusedAttachments(
  refused: Refused,
  found: readonly HistoryChange[],
  isMeant: (change: Omission) => boolean,
): Asking<Omission[]> {
  const { model, prompt, changes } = refused;
  const attached = attachmentsOf(model, prompt.messages, changes).filter(isMeant);
  const needed = yield* fewest(attached, function* (gone) {
    const kept = attached.filter((change) => !gone.includes(change));
    const blocks = kept.map(({ at, block }) => (prompt.messages[at] as Message).content[block as number]);
    return kept.length === 0 || (yield tiny(refused, "probe", blocks as InputContent[], found));
  });
  return needed ?? [];
}

/**
 * Some of `offered` with which a request is taken, none of which can be spared, or undefined if all together do not help.
 * It starts from all of them and brings back halves, beginning with the later ones, which lose more.
 */
function* fewest<Change extends HistoryChange>(
  offered: readonly Change[],
  isTaken: (changes: readonly Change[]) => Asking<boolean>,
): Asking<Change[] | undefined> {
  if (yield* isTaken([])) return [];
  if (offered.length === 0 || !(yield* isTaken(offered))) return undefined;
  let needed = [...offered];
  const positions = new Map(offered.map((change, index) => [change, index]));
  const nameOf = (changes: readonly Change[]) => changes.map((change) => positions.get(change)).join();
  // Once half of a refused part has come back, the other half would only ask the same again.
  const refused = new Set([nameOf([])]);
  for (const areForms of [false, true]) {
    const parts = [offered.filter((change) => isForm(change) === areForms)];
    for (let left = MAX_RESTORES; left > 0 && parts.length > 0; left--) {
      const part = new Set(parts.pop());
      const rest = needed.filter((change) => !part.has(change));
      if (part.size === 0) continue;
      if (!refused.has(nameOf(rest)) && (yield* isTaken(rest))) {
        needed = rest;
      } else {
        refused.add(nameOf(rest));
        if (part.size > 1) parts.push(...halves([...part]));
      }
    }
  }
  return needed;
}

/**
 * Sends text by halves, with no history around it, to find the messages that are refused for what they say. It stops at
 * the first text whose halves are both taken, since only its size can be wrong with that.
 */
function* sift(
  refused: Refused,
  found: readonly HistoryChange[],
  pieces: readonly Piece[],
): Asking<{ culprits: Omission[]; window: number }> {
  const { model, prompt, own } = refused;
  const culprits = new Map<number, Omission>();
  let window = 0;
  const suspects = [pieces];
  for (let suspect = suspects.pop(); suspect; suspect = suspects.pop()) {
    const open = suspect.filter(({ at }) => !culprits.has(at));
    let areBothTaken = open.length === suspect.length;
    for (const half of halves(open)) {
      const [first] = half;
      if (!first) continue;
      const trial = tiny(refused, "probe", [text(half.map(({ words }) => words).join("\n"))], found);
      if (yield trial) {
        window = Math.max(window, tokensOf(trial.prompt().messages));
        continue;
      }
      areBothTaken = false;
      const kind = own.includes(first.at) ? "prompt" : "message";
      if (half.length > 1) suspects.push(half);
      else culprits.set(first.at, omissionOf(model, kind, prompt.messages[first.at] as Message, first.at));
    }
    if (areBothTaken) break;
  }
  return { culprits: [...culprits.values()], window };
}

function piecesOf({ prompt: { messages }, changes }: Refused): Piece[] {
  return omit(messages, changes).flatMap((message, at) => {
    const all = wordsOf(message);
    const pieces: Piece[] = [];
    for (let from = 0; from < all.length; from += PIECE_CHARS)
      pieces.push({ at, words: all.slice(from, from + PIECE_CHARS + OVERLAP_CHARS).toWellFormed() });
    return pieces;
  });
}

function halves<Item>(items: readonly Item[]): Item[][] {
  const middle = Math.floor(items.length / 2);
  return [items.slice(0, middle), items.slice(middle)];
}
