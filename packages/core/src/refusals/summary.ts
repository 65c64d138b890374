// The request for a summary is one long text. To a search it is a history with a message for each paragraph, so a
// paragraph that the provider refuses can be left out as a message is.
import { frozen, type HistoryChange, type Message, messageText } from "@keelson/session";
import { isAttachment, isForm, omit } from "./changes.ts";
import { type Prompt, text, userMessage } from "./plain-forms.ts";
import type { Refused, Trial } from "./trials.ts";

/** The messages of a record, without those that the model's turns do not show it either. */
export function summarisable(
  messages: readonly Message[],
  changes: readonly HistoryChange[],
): readonly Message[] {
  const texts = changes.filter((change) => !isForm(change) && !isAttachment(change));
  // The request's own words follow the record, so its last prompt is not one that is being asked.
  return texts.length > 0 ? omit([...messages, userMessage([], 0)], texts).slice(0, -1) : messages;
}

/** The request for a summary, as a search needs to know it. */
export function refusedSummary(
  model: string,
  request: { readonly systemPrompt: string; readonly text: string },
  changes: readonly HistoryChange[],
): Refused {
  const messages = request.text.split("\n\n").map((paragraph) => userMessage([text(paragraph)], 0));
  return {
    model,
    prompt: { systemPrompt: request.systemPrompt, messages },
    changes: changes.filter(({ kind }) => kind === "no_system_role"),
    own: [],
    forms: [],
    canShrink: true,
  };
}

/** A search's request for a summary, as one text again. The output limit is ours here, so no question depends on it. */
export function summaryTrial(trial: Trial): Trial {
  const prompt = (): Prompt => {
    const { systemPrompt, messages } = trial.prompt();
    return frozen({
      systemPrompt,
      messages: [userMessage([text(messages.map(messageText).join("\n\n"))], 0)],
    });
  };
  return { ...trial, kind: trial.kind === "tiny" ? "probe" : trial.kind, prompt };
}
