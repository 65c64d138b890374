// The changes that are worth trying on a request.

import type { HistoryChange, Message, PlainForm } from "@keelson/session";
import { lastResponseAt } from "../context/entry-messages.ts";
import {
  attachmentsOf,
  type FormChange,
  holds,
  isAnswerOf,
  isAttachment,
  isForm,
  type Omission,
  omissionOf,
  textsOf,
} from "./changes.ts";
import { type Prompt, positionsFor } from "./plain-forms.ts";
import type { Refused } from "./trials.ts";

/** Every form, the one that loses least first. */
export const FORMS: readonly PlainForm[] = [
  "plain_text",
  "plain_call_ids",
  "alternating_roles",
  "answer_after_results",
  "no_system_role",
  "one_call_a_turn",
  "no_thinking",
  "calls_as_text",
];

/** What has helped before, for the messages that have come since. It spares most turns the search. */
export function guesses(refused: Refused): HistoryChange[][] {
  const answered = Math.max(lastResponseAt(refused.prompt.messages), 0);
  const forms = refused.forms.flatMap((kind) => formAgain(refused, kind, answered) ?? []);
  const withOmissions = attachmentsAgain(refused, answered).map((omissions) => [...forms, ...omissions]);
  return forms.length > 0 ? [forms, ...withOmissions] : withOmissions;
}

/** A form that was needed before, for the messages from the last response on, if it would change any of them. */
function formAgain(
  { model, prompt, changes }: Refused,
  kind: PlainForm,
  answered: number,
): FormChange | undefined {
  const since = changes.filter(isForm).findLast((change) => change.kind === kind)?.upTo;
  if (since === undefined) return undefined;
  const open = openTo(kind, prompt, changes).filter((at) => at >= since);
  if (!open.some((at) => at >= answered)) return undefined;
  // A provider that has taken nothing without this form since it last needed it will need it for each turn.
  const tookSome = open.some((at) => at < answered);
  return { model, kind, from: answered, upTo: tookSome ? prompt.messages.length : undefined };
}

/** A provider that has refused attachments may take only so many, so that the oldest must make room, or no more at all. */
function attachmentsAgain(refused: Refused, answered: number): Omission[][] {
  const { model, prompt, changes } = refused;
  if (!changes.some(isAttachment)) return [];
  const others = othersAttachments(refused, []);
  const older = others.filter(({ at }) => at < answered);
  const newCount = attachmentsOf(model, prompt.messages, changes).length - older.length;
  return [older.slice(0, newCount), others.slice(older.length)].filter((some) => some.length > 0);
}

/** The changes that would alter the request, the one that loses least first. */
export function candidates(refused: Refused, found: readonly HistoryChange[]): HistoryChange[] {
  const { model, prompt } = refused;
  // What the model has answered before is changed last, so that a request extends the one before if it can.
  const answered = lastResponseAt(prompt.messages);
  const news = isAnswerOf(model, prompt.messages[answered]) ? answered : 0;
  const later: FormChange[] = [];
  const earlier: FormChange[] = [];
  for (const kind of refused.forms) {
    const open = openTo(kind, prompt, [...refused.changes, ...found]);
    if (open.some((at) => at >= news)) later.push({ model, kind, from: news, upTo: prompt.messages.length });
    if (open.some((at) => at < news)) earlier.push({ model, kind, from: 0, upTo: news });
  }
  const forms = [...later, ...earlier].map((form) =>
    form.kind === "no_system_role" ? noSystemRole(refused) : form,
  );
  return [...forms, ...othersAttachments(refused, found)];
}

/** What a content filter has blocked, if it is the news of this request: the prompt, or else the latest results. */
export function blockedIn({ model, prompt: { messages }, own }: Refused): Omission[] {
  if (own.length > 0) return own.map((at) => omissionOf(model, "prompt", messages[at] as Message, at));
  const from = lastResponseAt(messages) + 1;
  return messages.flatMap((message, at) =>
    at >= from && message.role === "toolResult" ? omissionOf(model, "message", message, at) : [],
  );
}

/** The prompts and results that are still shown, though the model has never answered them. */
export function unansweredIn({ model, prompt: { messages }, changes }: Refused): Omission[] {
  const answered = lastResponseAt(messages);
  return textsOf(model, messages, changes).flatMap(({ omission }) =>
    omission.at > answered ? omission : [],
  );
}

/** The positions of the messages that a form would change, and has not yet. */
function openTo(form: PlainForm, prompt: Prompt, changes: readonly HistoryChange[]): number[] {
  const forms = changes.filter(isForm);
  return positionsFor(form, prompt).filter((at) => !holds(forms, form, at));
}

function othersAttachments(
  { model, prompt, changes, own }: Refused,
  found: readonly HistoryChange[],
): Omission[] {
  return attachmentsOf(model, prompt.messages, [...changes, ...found]).filter(({ at }) => !own.includes(at));
}

/** The system prompt belongs to no message, so this form holds for all. */
export function noSystemRole({ model }: Refused): FormChange {
  return { model, kind: "no_system_role", from: 0 };
}
