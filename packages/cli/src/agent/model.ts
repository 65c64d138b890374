import {
  type AgentOptions,
  findPiModel,
  localModel,
  type Model,
  type ModelIdentity,
  type Models,
  missingKey,
  modelName,
  type PiModel,
  piModels,
} from "keelson";
import { CommandError } from "../errors.ts";
import type { AgentFlags } from "../options.ts";

/** A model, and the port that reaches it. */
export interface ChosenModel {
  readonly model: Model;
  readonly models: Models;
}

/**
 * The model of `--model`, else the agent's, else the one that the session used last.
 * @throws CommandError if there is none, or it is unknown or has no key.
 */
export async function chooseModel(
  agent: AgentOptions,
  flags: AgentFlags,
  lastUsed?: ModelIdentity,
): Promise<ChosenModel> {
  // pi-ai's getModel answers undefined for a name that it does not know.
  if (!flags.model && "model" in agent && !agent.model?.provider) {
    throw new CommandError(
      `The model of ${flags.agent} is not a model object. Check the names given to getModel, or pass --model provider/id.`,
    );
  }
  const own = agent.model ?? agent.models?.defaultModel;
  const ownIdentity = own && { provider: own.provider, modelId: own.id };
  const identity = flags.model ? parseModel(flags.model) : (ownIdentity ?? lastUsed);
  if (!identity) {
    throw new CommandError(
      "No model is set. Pass --model provider/id, such as anthropic/claude-sonnet-4-6, or set `model` in the agent file.",
    );
  }
  const name = modelName(identity);
  const supplied = ownIdentity && modelName(ownIdentity) === name ? own : undefined;
  if (flags.baseUrl) return onServer(flags.baseUrl, identity, supplied, agent.models);

  const models = agent.models ?? piModels();
  if (!models.find(identity, supplied)) await models.load?.();
  const model = supplied ?? models.find(identity);
  if (!model) {
    const subject = flags.model
      ? `The model ${name} is unknown`
      : `This session uses ${name}, which is unknown here`;
    const remedy = flags.model ? "Check its provider and id" : "Pass the --agent that defines it";
    throw new CommandError(`${subject}. ${remedy}, or add --base-url for a server of your own.`);
  }
  // A port of the agent's own has its own keys.
  const missing = !agent.models && isPiModel(model) && missingKey(model);
  if (missing) throw new CommandError(missing.replace(/, or pass apiKey.*/, "."));
  return { model, models };
}

function parseModel(text: string): ModelIdentity {
  const [, provider, modelId] = /^([^/\s]+)\/(\S+)$/.exec(text.trim()) ?? [];
  if (provider && modelId) return { provider, modelId };
  throw new CommandError(
    `--model takes provider/id, not "${text}". Write it like anthropic/claude-sonnet-4-6, or local/qwen3 with --base-url.`,
  );
}

async function onServer(
  baseUrl: string,
  { provider, modelId }: ModelIdentity,
  supplied: Model | undefined,
  port: Models | undefined,
): Promise<ChosenModel> {
  if (supplied && isPiModel(supplied)) return served(localModel({ ...supplied, baseUrl }), port);
  // A proxy's model keeps the catalogue's window and prices. `local` is never in it, and saves loading it.
  const known = provider === "local" ? undefined : await findPiModel(provider, modelId);
  const api = provider === "anthropic" ? "anthropic-messages" : "openai-completions";
  const compat = known?.api === api ? known.compat : undefined;
  return served(localModel({ ...known, provider, id: modelId, baseUrl, api, compat }), port);
}

function served(model: PiModel, port: Models | undefined): ChosenModel {
  const apiKey = { [model.provider]: process.env.KEELSON_API_KEY };
  return { model, models: port ?? piModels({ models: [model], apiKey }) };
}

function isPiModel(model: Model): model is PiModel {
  return "baseUrl" in model;
}
