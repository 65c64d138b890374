import {
  callbackFailure,
  concludeTurn,
  contextOf,
  type Draft,
  dueCompaction,
  endOperation,
  fitFallback,
  type InputSize,
  intendRequest,
  isFallback,
  type Model,
  modelName,
  nextTrial,
  passSmallFallback,
  preambleTokens,
  refusedTurn,
  startCompaction,
  type ToolDeclaration,
  tokensOf,
} from "@keelson/core/internal";
import {
  err,
  InvalidInput,
  type Message,
  type MessageInput,
  ok,
  type Result,
  toMessage,
} from "@keelson/session";
import type { Agent } from "../config/agents.ts";
import { HookFailed } from "../errors.ts";
import type { HookMap } from "../hooks.ts";
import { prepareAttempt } from "./attempt.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { chooseModel } from "./fallback.ts";
import { outputInstruction } from "./output.ts";
import { runHook } from "./run-hook.ts";
import type { Preparation, Step } from "./step.ts";

/** What a turn's request says to the model. */
interface Prompt {
  readonly systemPrompt: string;
  readonly messages: () => readonly Message[];
  readonly size: InputSize;
  /** How many messages were left out for a fallback. */
  readonly omitted?: number;
}

type Transformable = HookMap["transform_context"]["event"];

/** A search's answers are about the prompt that was refused, and a hook that is asked again may give another. */
const lastPrompts = new WeakMap<Drive, { readonly model: string; readonly prompt: Prompt }>();

/** What `askAhead` was told. It holds for a request within the commit of the start, of that agent and with that tip. */
const askedAhead = new WeakMap<
  Drive,
  { agent: Agent; tipId: string | null; answer: Result<string, unknown> }
>();

/** `starting`: asks for the system prompt now, if the commit of the start can then hold the first request's intent. */
export function* askAhead(drive: Drive): Preparation<void> {
  const { agent, state } = drive.lane;
  const { hooks, config } = drive.shared;
  const needsMore = transforms(drive) || hooks.has("before_request") || config.quotas.length > 0;
  if (!agent || typeof agent.systemPrompt === "string" || needsMore || state.inbox.length > 0) return;
  const asked = { agent, tipId: state.tipId };
  try {
    askedAhead.set(drive, { ...asked, answer: ok(yield* systemPromptOf(drive, agent)) });
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    askedAhead.set(drive, { ...asked, answer: err(error) });
  }
}

/** @throws Whatever `systemPrompt` threw. */
function takeAskedAhead(drive: Drive, { state }: Draft, agent: Agent): string | undefined {
  const asked = askedAhead.get(drive);
  askedAhead.delete(drive);
  if (drive.operation.state.at !== "starting") return undefined;
  if (asked?.agent !== agent || asked.tipId !== state.tipId) return undefined;
  if (!asked.answer.ok) throw asked.answer.error;
  return asked.answer.value;
}

function transforms({ shared }: Drive): boolean {
  return shared.config.options.toProviderMessages !== undefined || shared.hooks.has("transform_context");
}

/** `assistant.ready`: gathers a turn's request. If a callback throws, the run fails instead. */
export function* prepareRequest(drive: Drive, draft: Draft): Preparation<Step> {
  const { capture } = draft.operation.state;
  const choice = yield* chooseModel(drive, draft);
  const { model } = choice;
  // The drive has just found it registered.
  const agent = drive.lane.agent as Agent;
  const tools = capture.activeToolNames
    .map((name) => agent.tools.get(name)?.declaration)
    .filter((tool) => tool !== undefined);
  let prompt: Prompt;
  try {
    const gathered = yield* gatherPrompt(drive, draft, agent, model, tools);
    if ("plan" in gathered) return gathered;
    prompt = gathered;
  } catch (error) {
    if (error instanceof Interrupted || error instanceof HookFailed) throw error;
    return { name: "fail", plan: (tx) => endOperation(tx, callbackFailure("Preparing the request", error)) };
  }
  const unchanged = () => ({ systemPrompt: prompt.systemPrompt, messages: prompt.messages() });
  const trial = nextTrial(draft, model, draft.contextFor(model).changes, () =>
    refusedTurn(draft, model, unchanged()),
  );
  if (trial && !("prompt" in trial))
    return { name: "conclude", plan: (tx) => concludeTurn(tx, model, unchanged(), trial) };
  const question = { purpose: "turn", tools, thinkingLevel: capture.thinkingLevel, ...prompt } as const;
  const ready = yield* prepareAttempt(drive, draft, choice, question, trial);
  if ("plan" in ready) return ready;
  const asked = { model, toolNames: tools.map(({ name }) => name), cutTo: ready.cutTo, prompt: unchanged };
  return {
    name: "request",
    intends: true,
    plan(tx) {
      // The model went away meanwhile and the lane was given another, so the drive prepares again.
      if (tx.operation.state.capture.model !== capture.model) return;
      const intent = intendRequest(tx, model, trial, prompt.omitted);
      tx.onCommit(() => {
        drive.request = { purpose: "turn", intent, asked, ...ready };
      });
    },
  };
}

/**
 * What this model is to be shown, or else the step that has to come first.
 * @throws HookFailed, or whatever one of the application's callbacks throws.
 */
function* gatherPrompt(
  drive: Drive,
  draft: Draft,
  agent: Agent,
  model: Model,
  tools: readonly ToolDeclaration[],
): Preparation<Prompt | Step> {
  const { recovery } = draft.operation.state.turn;
  const own = takeAskedAhead(drive, draft, agent) ?? (yield* systemPromptOf(drive, agent));
  // The checkpoint could not know what a function would return.
  const isLate = typeof agent.systemPrompt !== "string" && !recovery && !isFallback(draft, model);
  const goal = isLate && dueCompaction(draft, "threshold", model, preambleTokens(own, tools));
  if (goal) return { name: "compact", plan: (tx) => startCompaction(tx, goal) };

  const last = lastPrompts.get(drive);
  const name = modelName(model);
  const isSearching = recovery?.model === name && last?.model === name;
  const prompt = isSearching ? last.prompt : yield* preparePrompt(drive, draft, own, model, tools);
  lastPrompts.set(drive, { model: name, prompt });
  if (!isFallback(draft, model)) return prompt;

  const { systemPrompt, messages } = prompt;
  const fitted = fitFallback(draft, model, messages(), preambleTokens(systemPrompt, tools));
  if (!fitted) return { name: "pass", plan: (tx) => passSmallFallback(tx, model) };
  return { ...fitted, systemPrompt, messages: () => fitted.messages };
}

/** @throws Whatever `systemPrompt` throws. */
function* systemPromptOf(drive: Drive, { systemPrompt: source }: Agent): Preparation<string> {
  const { effects } = drive;
  const { resources } = drive.shared.config;
  const own = checkText(
    typeof source === "string"
      ? source
      : yield* effects.query(() => source({ ...drive.run, resources }, effects.context)),
  );
  const { outputSchema } = drive.operation.meta;
  return outputSchema ? `${own}\n\n${outputInstruction(outputSchema)}`.trimStart() : own;
}

/** @throws HookFailed, or whatever an entry projector or `toProviderMessages` throws. */
function* preparePrompt(
  drive: Drive,
  draft: Draft,
  systemPrompt: string,
  model: Model,
  tools: readonly ToolDeclaration[],
): Preparation<Prompt> {
  const context = draft.contextFor(model);
  const projected = context.capture();
  if (!transforms(drive))
    return { systemPrompt, messages: projected, size: context.size(preambleTokens(systemPrompt, tools)) };

  const transformed = yield* transformContext(drive, {
    purpose: "turn",
    messages: projected(),
    systemPrompt,
  });
  // A transform can part a call from its result as easily as a crash can.
  const mended = transformed.messages === projected() ? context : contextOf(transformed.messages, model);
  const messages = mended === context ? projected : mended.capture();
  const added = mended === context ? 0 : Math.max(tokensOf(messages()) - tokensOf(projected()), 0);
  const preamble = preambleTokens(transformed.systemPrompt, tools);
  // What the provider reported was the count of a transformed request too, though another text may be added this time.
  const size = context.hasReport ? context.size(preamble + added) : mended.size(preamble);
  return { systemPrompt: transformed.systemPrompt, messages, size };
}

/** Runs `transform_context`, then `toProviderMessages`. */
export function* transformContext(drive: Drive, first: Transformable): Preparation<Transformable> {
  const { effects } = drive;
  const { toProviderMessages } = drive.shared.config.options;
  const sound = new Set<MessageInput>(first.messages);
  const checked = (messages: readonly MessageInput[]) =>
    Object.freeze(
      messages.map((message) => (sound.has(message) ? (message as Message) : toMessage(message, 0))),
    );
  const last = yield* runHook(drive, "transform_context", first, (event, answer) => ({
    ...event,
    messages: answer.messages === undefined ? event.messages : checked(answer.messages),
    systemPrompt: answer.systemPrompt === undefined ? event.systemPrompt : checkText(answer.systemPrompt),
  }));
  if (!toProviderMessages) return last;
  return {
    ...last,
    messages: checked(yield* effects.call(() => toProviderMessages(last.messages, effects.context))),
  };
}

function checkText(systemPrompt: string): string {
  if (typeof systemPrompt !== "string") throw new InvalidInput("The system prompt must be a string.");
  // Providers refuse one that is only white space.
  return systemPrompt.trim() === "" ? "" : systemPrompt.toWellFormed();
}
