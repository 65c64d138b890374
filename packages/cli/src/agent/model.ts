import { modelIdentity, NEWER_MODELS } from "@keelson/core/internal";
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
import {
  type FoundSuccessor,
  isServedBy,
  loadSuccessor,
  type Successor,
  withSuccessor,
} from "./successor.ts";

/** A model, its fallbacks, and the port that reaches them. */
export interface ChosenModel {
  readonly model: Model;
  readonly fallback: AgentOptions["fallback"];
  readonly models: Models;
}

/**
 * The model of `--model`, else the agent's, else the one that the session used last. The fallbacks of `--fallback`,
 * else the agent's.
 * @throws CommandError if there is no model, or one is unknown or has no key.
 */
export async function chooseModel(
  agent: AgentOptions,
  flags: AgentFlags,
  lastUsed?: ModelIdentity,
): Promise<ChosenModel> {
  const first = firstIdentity(agent, flags, lastUsed);
  const ownFallback = Array.isArray(agent.fallback) ? agent.fallback : [];
  const own = [agent.model ?? agent.models?.defaultModel, ...ownFallback];
  const apiKey = flags.baseUrl ? { [first.provider]: process.env.KEELSON_API_KEY } : {};
  const { models, successor, problem } = await choosePort(agent, flags.agent, apiKey);

  const reach = async (identity: ModelIdentity, unknown: string): Promise<Model> => {
    const supplied = own.find(
      (model) => model?.provider === identity.provider && model.id === identity.modelId,
    );
    // The server stands for the provider, so a fallback of that provider is there too.
    if (flags.baseUrl && identity.provider === first.provider)
      return onServer(flags.baseUrl, identity, supplied, successor, models);
    if (!models.find(identity, supplied)) await models.load?.();
    const model = supplied ?? models.find(identity);
    if (!model) {
      const advice = agent.models
        ? [`Only the \`models\` of ${flags.agent} are asked.`]
        : [successor ? "A later version of @earendil-works/pi-ai may have it." : NEWER_MODELS, problem ?? []];
      throw new CommandError([unknown, ...advice.flat()].join(" "));
    }
    // A port of the agent's own has its own keys.
    if (!agent.models && !flags.sendsNothing) await requireKey(model, successor);
    return model;
  };

  const unknown = flags.model
    ? `The model ${modelName(first)} is unknown. Check its provider and id`
    : `This session uses ${modelName(first)}, which is unknown here. Pass the --agent that defines it`;
  const model = await reach(first, `${unknown}, or add --base-url for a server of your own.`);
  // The harness says what is wrong with a list that is not one of models.
  if (!flags.fallback && (ownFallback.length === 0 || !ownFallback.every((each) => each?.provider)))
    return { model, fallback: agent.fallback, models };
  const fallback: Model[] = [];
  for (const each of flags.fallback?.map((text) => parseModel("--fallback", text)) ??
    ownFallback.map(modelIdentity)) {
    const remedy = "Check its provider and id, or define it in the `fallback` of an agent file.";
    fallback.push(await reach(each, `The fallback ${modelName(each)} is unknown. ${remedy}`));
  }
  return { model, fallback, models };
}

/** The agent's own port, or else the built-in one, behind the successor if the project has that. */
export async function choosePort(
  agent: AgentOptions,
  agentFile: string | undefined,
  apiKey: Record<string, string | undefined> = {},
): Promise<FoundSuccessor & { readonly models: Models }> {
  if (agent.models) return { models: agent.models };
  const { successor, problem } = await loadSuccessor(agentFile);
  const builtIn = piModels({ apiKey });
  return { successor, problem, models: successor ? withSuccessor(successor, builtIn, apiKey) : builtIn };
}

function firstIdentity(agent: AgentOptions, flags: AgentFlags, lastUsed?: ModelIdentity): ModelIdentity {
  if (flags.model) return parseModel("--model", flags.model);
  // pi-ai's getModel answers undefined for a name that it does not know.
  if ("model" in agent && !agent.model?.provider) {
    throw new CommandError(
      `The model of ${flags.agent} is not a model object. Check the names given to getModel, or pass --model provider/id. ${NEWER_MODELS}`,
    );
  }
  const own = agent.model ?? agent.models?.defaultModel;
  const identity = own ? modelIdentity(own) : lastUsed;
  if (identity) return identity;
  throw new CommandError(
    "No model is set. Pass --model provider/id, such as anthropic/claude-sonnet-4-6, or set `model` in the agent file.",
  );
}

function parseModel(flag: string, text: string): ModelIdentity {
  const [, provider, modelId] = /^([^/\s]+)\/(\S+)$/.exec(text.trim()) ?? [];
  if (provider && modelId) return { provider, modelId };
  throw new CommandError(
    `${flag} takes provider/id, not "${text}". Write it like anthropic/claude-sonnet-4-6, or local/qwen3 with --base-url.`,
  );
}

async function requireKey(model: Model, successor: Successor | undefined): Promise<void> {
  const missing = isPiModel(model) && missingKey(model);
  // The successor finds credentials in more places.
  if (!missing || (successor && isServedBy(successor, model) && (await successor.checkAuth(model.provider))))
    return;
  throw new CommandError(missing.replace(/, or pass apiKey.*/, "."));
}

async function onServer(
  baseUrl: string,
  identity: ModelIdentity,
  supplied: Model | undefined,
  successor: Successor | undefined,
  port: Models,
): Promise<Model> {
  const model =
    supplied && isPiModel(supplied)
      ? localModel({ ...described(supplied), baseUrl })
      : await describeOnServer(baseUrl, identity, successor);
  const found = port.find(identity, model);
  if (!found || found.baseUrl === model.baseUrl) return model;
  // The conversation would go to the port's own address.
  throw new CommandError(
    `--base-url cannot move ${modelName(identity)}, which the agent's \`models\` serve. Set its address in the agent file.`,
  );
}

async function describeOnServer(
  baseUrl: string,
  { provider, modelId }: ModelIdentity,
  successor: Successor | undefined,
): Promise<PiModel> {
  // A proxy's model keeps the catalogue's window and prices. `local` is never in it, and saves loading it.
  const known =
    provider === "local"
      ? undefined
      : (successor?.getModel(provider, modelId) ?? (await findPiModel(provider, modelId)));
  const api = provider === "anthropic" ? "anthropic-messages" : "openai-completions";
  const compat = known?.api === api ? known.compat : undefined;
  return localModel({ ...(known && described(known)), provider, id: modelId, baseUrl, api, compat });
}

/** The successor's models have more fields, which `localModel` would take for misspelt options. */
function described(model: PiModel): PiModel {
  const { provider, id, name, api, baseUrl, headers, compat } = model;
  const { reasoning, thinkingLevelMap, input, cost, contextWindow, maxTokens } = model;
  const abilities = { reasoning, thinkingLevelMap, input, cost, contextWindow, maxTokens };
  return { provider, id, name, api, baseUrl, headers, compat, ...abilities };
}

function isPiModel(model: Model): model is PiModel {
  return "baseUrl" in model;
}
