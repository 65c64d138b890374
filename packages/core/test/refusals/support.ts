import { attachmentsOf, nextMove, omissionOf } from "@keelson/core/internal";
import { messageText } from "@keelson/session";

export const model = "acme/one";

/** A refused request. Its last message is the run's own. */
export const refused = (messages, { systemPrompt = "Be kind.", ...more } = {}) => ({
  model,
  prompt: { systemPrompt, messages },
  changes: [],
  own: [messages.length - 1],
  forms: [],
  canShrink: true,
  ...more,
});

export const form = (kind, from = 0, upTo = undefined) => ({ model, kind, from, upTo });
export const omission = (messages, at, kind = "message") => omissionOf(model, kind, messages[at], at);
export const attachments = (messages) => attachmentsOf(model, messages, []);
export const wordsIn = ({ messages }) => messages.map(messageText).join("");

/**
 * Plays a search to its end against a provider, which is given each prompt, its kind and the kinds before it.
 * `story` has each request's kind, with + if it was taken. `outcome` is the answered changes, or the conclusion.
 */
export function search(request, takes, { cause = "refusal", flukes = [] } = {}) {
  const [trials, taken] = [[], []];
  const end = (outcome) => ({
    trials,
    outcome,
    story: trials.map(({ kind }, at) => kind + (taken[at] ? "+" : "-")).join(" "),
  });
  while (trials.length < 500) {
    const move = nextMove(request, { cause, taken });
    if (!move.prompt) return end(move);
    const isTaken =
      !flukes.includes(trials.length) &&
      takes(
        move.prompt(),
        move.kind,
        trials.map(({ kind }) => kind),
      );
    trials.push(move);
    taken.push(isTaken);
    if (isTaken && move.kind === "whole") return end(move.changes);
  }
  throw new Error("The search does not end.");
}
