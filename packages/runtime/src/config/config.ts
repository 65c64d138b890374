import {
  type EntryProjectors,
  type LaneSettings,
  type Model,
  type Models,
  modelIdentity,
  NEWER_MODELS,
  type Quota,
} from "@keelson/core/internal";
import { checkFlags, checkOptions, frozen, InvalidInput, oneOf, toJson, toMessages } from "@keelson/session";
import type { Resources } from "../resources/resources.ts";
import { type Agent, modelsOf, resolveAgents } from "./agents.ts";
import { type AgentOptions, HOSTING } from "./options.ts";
import { type Policies, requirePrice, resolvePolicies } from "./policies.ts";
import { resolveQuotas } from "./quotas.ts";

/** What this process knows beyond the session. It is never stored, and a setter replaces it whole. */
export interface Config extends Policies {
  readonly options: AgentOptions;
  readonly models: Models;
  readonly agents: ReadonlyMap<string | undefined, Agent>;
  /** The harness's own agent. */
  readonly agent: Agent;
  /** The model objects that the agents were given. */
  readonly supplied: readonly Model[];
  readonly quotas: readonly Quota[];
  readonly resources: Resources;
  readonly projectors: EntryProjectors;
  readonly manual: boolean;
  readonly hosting: LaneSettings["hosting"];
}

/** Checks options and fills in their defaults. */
export function resolveConfig(options: AgentOptions): Config {
  checkOptions(options, "an agent", [
    "model",
    "fallback",
    "models",
    "tools",
    "activeToolNames",
    "systemPrompt",
    "toolContext",
    "resources",
    "thinkingLevel",
    "streamOptions",
    "retry",
    "compaction",
    "limits",
    "quotas",
    "steeringMode",
    "followUpMode",
    "toolExecution",
    "drive",
    "entryProjectors",
    "toProviderMessages",
    "outbox",
    "clock",
  ]);
  const { models } = checkFlags(options, "outbox");
  if (!models) throw new InvalidInput("The harness has no model port. Pass `models`, such as piModels().");
  const model = options.model ?? models.defaultModel;
  if (!model) {
    throw new InvalidInput(
      `The harness has no model. Pass \`model\`; if it came from getModel, check the provider and id. ${NEWER_MODELS}`,
    );
  }
  const resources = checkOptions(options.resources ?? {}, "resources", ["skills", "promptTemplates"]);
  const policies = resolvePolicies(options);
  const agents = resolveAgents(options, model, policies.limits);
  const supplied = modelsOf(agents);
  const quotas = resolveQuotas(options.quotas);
  for (const { limits, model, fallback } of agents.values())
    for (const each of [model, ...fallback])
      requirePrice(limits, models.find(modelIdentity(each), each) ?? each, quotas);
  return {
    ...policies,
    options: { ...options, model },
    models,
    agents,
    agent: agents.get(undefined) as Agent,
    supplied,
    quotas,
    resources: frozen(toJson(resources, "The resources")),
    projectors: checkedProjectors(options.entryProjectors ?? {}),
    manual: oneOf("drive", options.drive, ["automatic", "manual"]) === "manual",
    hosting: Reflect.get(options, HOSTING),
  };
}

function checkedProjectors(projectors: EntryProjectors): EntryProjectors {
  return Object.fromEntries(
    Object.entries(projectors).map(([type, project]): [string, typeof project] => [
      type,
      (entry) => toMessages(project(entry) ?? [], entry.timestamp),
    ]),
  );
}
