import { type Model, validMessages } from "@keelson/core/internal";
import { InvalidInput, type Message, type MessageInput, toMessage } from "@keelson/session";
import type { Agent } from "../config/agents.ts";
import type { HookMap } from "../hooks.ts";
import { providerContextOf } from "../lane/configuration.ts";
import type { Drive } from "./drive.ts";
import { outputInstruction } from "./output.ts";
import { runHook } from "./run-hook.ts";

/** What a turn's request says to the model. */
export interface Prompt {
  readonly systemPrompt: string;
  readonly messages: () => readonly Message[];
}

type Transformable = HookMap["transform_context"]["event"];

/** @throws HookFailed, or whatever `systemPrompt`, an entry projector or `toProviderMessages` throws. */
export async function preparePrompt(
  drive: Drive,
  { systemPrompt: source }: Agent,
  model: Model,
): Promise<Prompt> {
  const { hub, effects } = drive;
  const { resources, options } = hub.config;
  const own = checkText(
    typeof source === "string"
      ? source
      : await effects.guard(() => source({ ...drive.run, resources }, effects.context)),
  );
  const { outputSchema } = drive.operation.meta;
  const systemPrompt = outputSchema ? `${own}\n\n${outputInstruction(outputSchema)}`.trimStart() : own;
  const projected = providerContextOf(drive.lane, model).capture();
  if (!options.toProviderMessages && !hub.hooks.has("transform_context"))
    return { systemPrompt, messages: projected };

  const transformed = await transformContext(drive, { purpose: "turn", messages: projected(), systemPrompt });
  // A transform can part a call from its result as easily as a crash can.
  const messages =
    transformed.messages === projected() ? projected() : validMessages(transformed.messages, model);
  return { systemPrompt: transformed.systemPrompt, messages: () => messages };
}

/** Runs `transform_context`, then `toProviderMessages`. */
export async function transformContext(drive: Drive, first: Transformable): Promise<Transformable> {
  const { effects } = drive;
  const { toProviderMessages } = drive.hub.config.options;
  const sound = new Set<MessageInput>(first.messages);
  const checked = (messages: readonly MessageInput[]) =>
    Object.freeze(
      messages.map((message) => (sound.has(message) ? (message as Message) : toMessage(message, 0))),
    );
  const last = await runHook(drive, "transform_context", first, (event, answer) => ({
    ...event,
    messages: answer.messages === undefined ? event.messages : checked(answer.messages),
    systemPrompt: answer.systemPrompt === undefined ? event.systemPrompt : checkText(answer.systemPrompt),
  }));
  if (!toProviderMessages) return last;
  return {
    ...last,
    messages: checked(await effects.guard(() => toProviderMessages(last.messages, effects.context))),
  };
}

function checkText(systemPrompt: string): string {
  if (typeof systemPrompt !== "string") throw new InvalidInput("The system prompt must be a string.");
  return systemPrompt.toWellFormed();
}
