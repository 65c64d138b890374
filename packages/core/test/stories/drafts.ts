// For what a story does not show: a test sets the scene with a story's inputs, and then works on a draft by itself.
import * as core from "@keelson/core/internal";
import { messageText, toMessage } from "@keelson/session";
import { MODEL, modelOf, response } from "./inputs.ts";
import { Story } from "./story.ts";

export const READY = "prompt Go; start; checkpoint";
export const ASKED = `${READY}; request`;
export const ANSWERED = `${ASKED}; respond Done; finish`;

export const FILE = { type: "file", data: "AAAA", mimeType: "application/pdf", filename: "a.pdf" };
export const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };

const stories = new WeakMap();

/** A new draft of the lane `main`, after each line of `script` has been committed. The time is 1000. */
export async function draftAfter(script = "", settings = {}) {
  const story = await Story.begin();
  Object.assign(story.settings, settings);
  for (const line of script.split("\n").filter(Boolean)) {
    const plan = await story.plan();
    story.apply(plan, line);
    await story.commit(plan);
  }
  const plan = await story.plan();
  stories.set(plan, story);
  return story.draftOf(plan, "main");
}

/** Adds a story's inputs to the draft's commit, and gives the answer of the last. */
export const play = ({ plan }, inputs) => stories.get(plan).apply(plan, inputs).at(-1);

/** The id of the call of this tool. */
export const idOf = ({ plan }, name) => stories.get(plan).idOf(name);

export const callOf = (draft, name) => core.findCall(draft.state, idOf(draft, name));

export const user = (content) =>
  typeof content === "string" ? toMessage(content, 1000) : { role: "user", content, timestamp: 1000 };

export const identity = (modelId) => ({ provider: "p", modelId });

/** Settles the request in flight with a story's response, over which `message`, `failure` and `asked` are laid. */
export function respond(draft, { message, failure, asked, ...options }) {
  const usual = response(draft, options);
  core.settleResponse(
    draft,
    { message: { ...usual.message, ...message }, failure: failure ?? usual.failure },
    { asked: { model: modelOf(draft), toolNames: ["pay", "look"], ...asked }, framesStored: false },
  );
}

/** The commit's events of one type, without the fields that all of them have. */
export function eventsOf({ plan }, wanted) {
  return plan.events
    .map(({ build }) => build())
    .filter(({ type }) => type === wanted)
    .map(({ type: _type, lane: _lane, runId: _runId, ...fields }) => fields);
}

export const eventTypes = ({ plan }) => plan.events.map(({ type }) => type);

/** What the commit writes in one namespace, in order: each value that it sets, and "deleted" for each that it deletes. */
export function writesOf({ plan }, name) {
  return plan.writes
    .filter(({ namespace }) => namespace === `keelson.${name}`)
    .map((write) => ("value" in write ? write.value : "deleted"));
}

/** The texts of the messages that the draft has placed. */
export const placedTexts = ({ placed }) => placed.map(({ message }) => message && messageText(message));

/** The state that the operation is at, or else how it has ended. */
export function standing({ state: { operation, lastResult } }) {
  return operation?.state.at ?? lastResult.error?.code ?? lastResult.kind;
}

/** Lays some marks over those of the open turn. */
export function amendTurn(draft, marks) {
  draft.amend({ turn: { ...draft.operation.state.turn, ...marks } });
}

/** Gives the call of `pay` this decision. */
export const decide = (draft, decision) => core.startCalls(draft, new Map([[idOf(draft, "pay"), decision]]));

/** How events name that call. */
export const refOf = (draft) => ({ invocationId: idOf(draft, "pay"), toolCallId: "c0", toolName: "pay" });

/** A draft whose model has just called `pay`, after some text, with these fields in its call. */
export async function calling(fields) {
  const draft = await draftAfter(ASKED);
  const content = [
    { type: "text", text: "Paying." },
    { type: "toolCall", id: "c0", name: "pay", arguments: {}, ...fields },
  ];
  respond(draft, { message: { content } });
  // An input is what gives the call its name.
  play(draft, "clock 1000");
  return draft;
}

export const charges = (draft) =>
  eventsOf(draft, "usage").map(({ row: { id, source, model, entryId } }) => ({ id, source, model, entryId }));

export const send = (draft, text, terms) =>
  core.receiveMessage(draft, text, user(text), { whenBusy: "followUp", ...terms });

export const promptOf = (draft) => ({ systemPrompt: "", messages: draft.contextFor(MODEL).capture()() });
