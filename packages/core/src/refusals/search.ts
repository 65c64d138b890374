// The search for a history that a provider takes. It reads no error text, and learns only from which requests are taken.
//
// The search is a generator that yields each request and is told whether it was taken. Only those answers are stored.
// Playing them back gives the next request, so the search goes on after a crash, a wait or a move to another node.
//
// A request that is refused is free, and one that is taken is billed. So the questions are put by probes, which have short
// texts and a small output limit. The whole request is made only with changes that a probe has passed, or that cannot be
// fewer, and its answer is the turn's.
//
// Nothing is lost on the word of one refusal, which may be a fluke. And nothing is blamed unless a probe without it is
// taken afterwards, since a provider can come to refuse everything.
import type { HistoryChange, InputContent, Message } from "@keelson/session";
import type { Recovery } from "../state/operation.ts";
import { blockedIn, candidates, guesses, noSystemRole, unansweredIn } from "./candidates.ts";
import { adapt, attachmentsOf, type Omission, textsOf } from "./changes.ts";
import { fewest, piecesOf, sift } from "./halving.ts";
import type { Prompt } from "./plain-forms.ts";
import { type Asking, clipped, garbled, type Refused, type Trial, tiny, unclipped, whole } from "./trials.ts";

/** How a search ends if no whole request was answered. */
export type Conclusion =
  /** The run fails with the provider's first error. It keeps `changes`, which leave out what was blocked. */
  | { readonly kind: "refused"; readonly changes?: readonly Omission[] }
  /** These parts of the run's own prompt are refused even by themselves. */
  | { readonly kind: "prompt"; readonly changes: readonly Omission[] }
  /** The text is taken in parts of up to `window` tokens, and not as a whole. */
  | { readonly kind: "size"; readonly window: number };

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
  const guessed = guesses(refused);
  // The server may only just have come back, and a guess would get the credit for the end of a fluke.
  if (cause === "errors" || guessed.length > 0) yield whole(refused, []);
  for (const guess of guessed) {
    if (guess.length === 1) yield whole(refused, guess);
    else yield* askPlainer(refused, [], guess, clipped);
  }

  const found = yield* needsOfTiny(refused);
  if (!found) return { kind: "refused" };
  const conclusion = yield* searchHistory(refused, found);
  if (conclusion) return conclusion;
  // Every probe is refused. If a tiny request is still taken, it is for their small output limit.
  if (!(yield tiny(refused, "tiny", [], found))) return { kind: "refused" };
  return (yield* withFullOutput(searchHistory(refused, found))) ?? { kind: "refused" };
}

/** The changes that even a tiny history needs, or undefined if it is refused with them too. */
function* needsOfTiny(refused: Refused): Asking<HistoryChange[] | undefined> {
  if (yield tiny(refused, "tiny", [], [])) return [];
  const needs = [noSystemRole(refused)];
  const hasSystem = adapt(refused.prompt, refused.changes).systemPrompt !== "";
  if (!hasSystem || !(yield tiny(refused, "tiny", [], needs))) return undefined;
  return (yield tiny(refused, "tiny", [], [])) ? [] : needs;
}

/** Gives undefined if probes show nothing, because all of them are refused. */
function* searchHistory(refused: Refused, needs: readonly HistoryChange[]): Asking<Conclusion | undefined> {
  const unwanted = yield* refusedAttachments(refused, needs, ({ at }) => refused.own.includes(at));
  if (unwanted.length > 0) return { kind: "prompt", changes: unwanted };
  let needed = yield* askPlainer(refused, needs, candidates(refused, needs), clipped);

  // No form helps while the texts are whole, so the cause is in them: in what one says, or in their size.
  const sifted = yield* sift(refused, needs, piecesOf(refused));
  if (!sifted) return undefined;
  const own = sifted.culprits.filter(({ kind }) => kind === "prompt");
  if (own.length > 0) return { kind: "prompt", changes: own };
  const found = [...needs, ...sifted.culprits];
  if (sifted.culprits.length > 0)
    needed = yield* askPlainer(refused, found, candidates(refused, found), clipped);
  yield* askWithoutTexts(refused, found, needed);
  if (!refused.canShrink) yield* askPlainer(refused, found, candidates(refused, found), unclipped);
  return (yield tiny(refused, "probe", [], found)) ? { kind: "size", window: sifted.window } : undefined;
}

/** After two blocked prompts in a row, which may be innocent. Only the messages before the prompt are tried. */
function* searchFiltered(refused: Refused): Asking<Conclusion> {
  if (!(yield tiny(refused, "tiny", [], []))) return { kind: "refused" };
  const blocked = blockedIn(refused);
  const isEarlier = ({ at }: Omission) => !blocked.some((change) => change.at === at);
  const pieces = piecesOf(refused).filter(({ omission }) => isEarlier(omission));
  const texts = (yield* sift(refused, [], pieces))?.culprits ?? [];
  const culprits = [...texts, ...(yield* refusedAttachments(refused, [], isEarlier))];
  // A probe's answer is too short to show a filter that reads answers.
  const changes = culprits.length > 0 ? culprits : unansweredIn(refused).filter(isEarlier);
  if (changes.length > 0) yield whole(refused, changes);
  return { kind: "refused", changes: blocked };
}

/** Makes the whole request with the fewest of `offered` that a probe passes with, if any do. Gives those, if it is refused. */
function* askPlainer(
  refused: Refused,
  found: readonly HistoryChange[],
  offered: readonly HistoryChange[],
  shorten: (prompt: Prompt) => Prompt,
): Asking<HistoryChange[] | undefined> {
  const needed = yield* fewest(offered, probing(refused, found, shorten));
  const request = needed && whole(refused, [...found, ...needed]);
  if (request && !(yield request)) yield request;
  return needed;
}

/**
 * For a text that is refused only where it stands, as when a template takes its own markers in no response.
 * @param needed The other changes that a probe has passed with, if one has.
 */
function* askWithoutTexts(
  refused: Refused,
  found: readonly HistoryChange[],
  needed: readonly HistoryChange[] | undefined,
): Asking<void> {
  const offered = candidates(refused, found);
  const plain =
    needed ??
    (yield* fewest(
      offered,
      probing(refused, found, (prompt) => garbled(clipped(prompt))),
    ));
  if (!plain) return;
  // This is refused, and so costs nothing, if size is the cause.
  if (!(yield { kind: "tiny", prompt: () => garbled(whole(refused, [...found, ...plain]).prompt()) })) return;
  const texts = textsOf(refused.model, refused.prompt.messages, [...refused.changes, ...found])
    .filter(({ words, omission }) => words !== "" && !refused.own.includes(omission.at))
    .map(({ omission }) => omission);
  for (const shorten of [clipped, unclipped])
    yield* askPlainer(refused, found, [...offered, ...texts], shorten);
}

/** Asks whether the history is taken with some more changes. */
function probing(refused: Refused, found: readonly HistoryChange[], shorten: (prompt: Prompt) => Prompt) {
  return function* (changes: readonly HistoryChange[]): Asking<boolean> {
    return yield { kind: "probe", prompt: () => shorten(whole(refused, [...found, ...changes]).prompt()) };
  };
}

/** Of some images and files, those that the provider refuses in a history of nothing else. */
function* refusedAttachments(
  refused: Refused,
  found: readonly HistoryChange[],
  isMeant: (change: Omission) => boolean,
): Asking<Omission[]> {
  const { model, prompt, changes } = refused;
  const attached = attachmentsOf(model, prompt.messages, changes).filter(isMeant);
  function* isTaken(gone: readonly Omission[]): Asking<boolean> {
    const kept = attached.filter((change) => !gone.includes(change));
    const blocks = kept.map(({ at, block }) => (prompt.messages[at] as Message).content[block as number]);
    return yield tiny(refused, "probe", blocks as InputContent[], found);
  }
  const needed = attached.length > 0 ? yield* fewest(attached, isTaken) : [];
  return needed?.length && ((yield* isTaken(needed)) || (yield* isTaken(needed))) ? needed : [];
}

/** The same search, whose probes have the turn's own output limit. */
function* withFullOutput<Result>(asking: Asking<Result>): Asking<Result> {
  let move = asking.next();
  while (!move.done)
    move = asking.next(yield move.value.kind === "probe" ? { ...move.value, kind: "tiny" } : move.value);
  return move.value;
}
