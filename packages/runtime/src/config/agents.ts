import {
  type LaneConfiguration,
  type Limits,
  type Model,
  modelIdentity,
  modelName,
  NEWER_MODELS,
  TOOL_NAME,
  type ToolDeclaration,
  wellFormed,
} from "@keelson/core/internal";
import { frozen, InvalidInput, toJson } from "@keelson/session";
import { declareTool } from "../input/declaration.ts";
import { type CompiledSchema, compileSchema } from "../input/schema.ts";
import type { AgentProfile, Tool } from "../tool.ts";
import { checkTool } from "./check-tool.ts";
import type { AgentOptions } from "./options.ts";
import { atLeast, overrideLimits, thinkingLevel } from "./policies.ts";
import type { SystemPrompt } from "./run-ref.ts";

/** A checked tool. */
export interface RegisteredTool {
  readonly tool: Tool;
  readonly schema: CompiledSchema;
  readonly declaration: ToolDeclaration;
}

/** What a lane follows: the harness's own options, or a tool's profile. */
export interface Agent {
  readonly systemPrompt: SystemPrompt;
  readonly model: Model;
  readonly fallback: readonly Model[];
  readonly tools: ReadonlyMap<string, RegisteredTool>;
  readonly limits: Limits;
  /** What its answers must match when it works for a call. */
  readonly output: CompiledSchema | undefined;
  readonly configuration: LaneConfiguration;
}

/** The harness's agent under the key `undefined`, and each profile under its tool's name. */
export function resolveAgents(
  options: AgentOptions,
  model: Model,
  limits: Limits,
): Map<string | undefined, Agent> {
  const agents = new Map<string | undefined, Agent>();
  const owners = new Map<string, Tool>();
  const add = (
    key: string | undefined,
    own: Pick<
      AgentOptions,
      "systemPrompt" | "model" | "fallback" | "thinkingLevel" | "tools" | "activeToolNames"
    > &
      Pick<AgentProfile, "limits" | "output">,
  ) => {
    const tools = registerTools(own.tools ?? []);
    const agentModel = checkModel(own.model ?? model);
    // Whoever gave a subagent a model of its own may not want its work to reach the harness's providers.
    const fallback = checkFallback(own.fallback ?? (own.model ? undefined : options.fallback), agentModel);
    const configuration = frozen({
      model: modelIdentity(agentModel),
      thinkingLevel: thinkingLevel(own.thinkingLevel ?? options.thinkingLevel),
      activeToolNames: toolNames(own.activeToolNames ?? [...tools.keys()]),
    });
    agents.set(key, {
      systemPrompt: own.systemPrompt ?? "",
      model: agentModel,
      fallback,
      tools,
      limits: frozen(overrideLimits(limits, own.limits)),
      output: own.output && compileSchema(own.output, `The output schema of ${key}`),
      configuration,
    });
    for (const { tool } of tools.values()) {
      if (!tool.profile || owners.get(tool.name) === tool) continue;
      if (owners.has(tool.name))
        throw new InvalidInput(`Two subagents are named ${tool.name}. Rename one of them.`);
      owners.set(tool.name, tool);
      add(tool.name, tool.profile);
    }
  };
  add(undefined, options);
  return agents;
}

/** The agents that the one with this profile can hand a task to, at any depth. */
export function subagentsOf(
  agents: ReadonlyMap<string | undefined, Agent>,
  profile: string | undefined,
): Agent[] {
  const reached = new Set([profile]);
  for (const key of reached)
    for (const { tool } of agents.get(key)?.tools.values() ?? []) if (tool.profile) reached.add(tool.name);
  return [...reached].slice(1).flatMap((key) => agents.get(key) ?? []);
}

/** The model objects that these agents were given, each one's own before any fallback. */
export function modelsOf(agents: ReadonlyMap<string | undefined, Agent>): Model[] {
  const all = [...agents.values()];
  return [...all.map(({ model }) => model), ...all.flatMap(({ fallback }) => fallback)];
}

/** @throws InvalidInput unless `model` has what the runtime reads. */
export function checkModel(model: Model): Model {
  if (typeof model?.provider !== "string" || typeof model.id !== "string" || typeof model.api !== "string") {
    throw new InvalidInput(
      `A model needs a provider, an id and an api. Pass a pi-ai Model, such as getModel gives. ${NEWER_MODELS}`,
    );
  }
  atLeast("model.contextWindow", model.contextWindow, 1);
  atLeast("model.maxTokens", model.maxTokens, 1);
  return model;
}

/** A session knows a model only by its name, so two servers of one model need two provider names. */
function checkFallback(fallback: readonly Model[] = [], first: Model): readonly Model[] {
  if (!Array.isArray(fallback))
    throw new InvalidInput("The fallback is not an array. Write: fallback: [second, third]");
  const named = new Map<string, Model>();
  for (const [index, model] of (fallback as readonly Model[]).entries()) {
    if (!model)
      throw new InvalidInput(
        `fallback[${index}] is no model. If it came from getModel, check the provider and id. ${NEWER_MODELS}`,
      );
    const name = modelName(modelIdentity(checkModel(model)));
    const same = name === modelName(first) ? first : named.get(name);
    if (same && same.baseUrl !== model.baseUrl)
      throw new InvalidInput(
        `Two models at different addresses are named ${name}. Give fallback[${index}] a provider of its own.`,
      );
    named.set(name, model);
  }
  return [...named.values()];
}

/** A list of tool names without repeats. */
export function toolNames(names: readonly string[]): readonly string[] {
  if (!Array.isArray(names) || names.some((name) => typeof name !== "string")) {
    throw new InvalidInput("Active tools must be given as an array of their names.");
  }
  return [...new Set(names)];
}

function registerTools(tools: readonly Tool[]): Map<string, RegisteredTool> {
  if (!Array.isArray(tools))
    throw new InvalidInput("The tools are not an array. Write: tools: [first, second]");
  const registered = new Map<string, RegisteredTool>();
  const companions = new Set((tools as readonly Tool[]).flatMap((tool) => tool?.companions ?? []));
  for (const tool of [...(tools as readonly Tool[]).filter((tool) => !companions.has(tool)), ...companions]) {
    const name = tool?.name;
    if (typeof name !== "string" || !TOOL_NAME.test(name)) {
      throw new InvalidInput(
        `A tool is named ${JSON.stringify(name)}. Use 1 to 64 letters, digits, _ and -.`,
      );
    }
    if (registered.has(name)) throw new InvalidInput(`Two tools are named ${name}. Rename one of them.`);
    checkTool(tool);
    const schema = compileSchema(tool.parameters, `The parameters of tool ${name}`);
    registered.set(name, { tool, schema, declaration: declarationOf(tool, schema) });
  }
  return registered;
}

/** The last declaration that was made with each `parameters`, and all that it was made from. */
const declared = new WeakMap<object, { readonly from: string; readonly declaration: ToolDeclaration }>();

/** A host registers the same tools for each of its sessions, so one that has not changed is declared once. */
function declarationOf(tool: Tool, { json }: CompiledSchema): ToolDeclaration {
  const { name, parameters } = tool;
  const description = tool.description ?? "";
  const portOptions = tool.portOptions && toJson(tool.portOptions, `${name}.portOptions`);
  const from = JSON.stringify([name, description, json, portOptions]);
  const known = declared.get(parameters);
  if (known?.from === from) return known.declaration;
  const declaration = frozen(wellFormed({ ...declareTool(name, description, json), portOptions }));
  declared.set(parameters, { from, declaration });
  return declaration;
}
