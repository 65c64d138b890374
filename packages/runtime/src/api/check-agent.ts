// Holds an agent against what a session's unfinished work needs. Each rule here is one that a drive would apply later,
// when the old code is gone. Of the agent's own code, only `onOpen`, its tools' schemas and its port's catalogue are called.
import { laneNeeds, type Need, readUnfinishedLanes } from "@keelson/core";
import {
  type Limits,
  type Model,
  modelIdentity,
  modelName,
  unenforceableCap,
  unenforceableQuota,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Context,
  enterContext,
  type ModelIdentity,
  memoryRepo,
  type Session,
} from "@keelson/session";
import type { Agent } from "../config/agents.ts";
import { type Config, resolveConfig } from "../config/config.ts";
import type { AgentFields, AgentOptions } from "../config/options.ts";
import { readWithSlips } from "../drive/effects.ts";
import { effect, withEffects } from "../drive/step.ts";
import { signatureOf } from "../input/parsed-arguments.ts";
import { parseOrRefuse } from "../input/schema.ts";
import { AgentHarness } from "./harness.ts";

/** A host's `onOpen`, which may set other tools or another port. Here it gets a harness on an empty session in memory. */
type OnOpen = (harness: AgentHarness, sessionId: string) => unknown;

/** Something that a session's unfinished work needs, and that an agent does not give it. */
export interface UnmetNeed {
  readonly lane: string;
  /** The lane's open operation. Absent if its work is only queued or delayed. */
  readonly operationId?: string;
  readonly need: Need;
  readonly reason: Shortfall[0];
  /** What is wrong, and what would come of it. */
  readonly message: string;
}

type Shortfall = readonly [
  reason: "missing" | "invalid_arguments" | "changed_arguments" | "not_safe" | "changed_output" | "unpriced",
  message: string,
];

const CALLS = {
  planned: "a call that has yet to start",
  awaiting_approval: "a call that was put up for approval",
  effect_pending: "a call that has begun or is waiting",
  awaiting_result: "a call that is answered from outside",
};

/**
 * Says which of a session's unfinished work this agent could not finish. It writes nothing, so give it a read-only view.
 * @throws InvalidInput for options that a harness would refuse, and HarnessFault if the session is damaged.
 */
export async function checkAgent<ToolContext = unknown>(
  session: Session,
  { onOpen, ...fields }: AgentFields<ToolContext> & { readonly onOpen?: OnOpen | undefined },
  context: Context = BACKGROUND_CONTEXT,
): Promise<UnmetNeed[]> {
  enterContext(context);
  const options = fields as AgentOptions;
  const config = resolveConfig(onOpen ? await asOpened(options, onOpen, session.id) : options);
  const now = options.clock?.now() ?? Date.now();
  const unmet: UnmetNeed[] = [];
  for await (const lane of readUnfinishedLanes(session, context)) {
    const agent = config.agents.get(lane.pins.profile);
    const told = new Set<string>();
    for (const need of laneNeeds(lane, now)) {
      const [reason, message = ""] = (await shortfall(need, config, agent)) ?? [];
      // A run often needs one model twice, for this turn and for the next.
      if (!reason || (need.kind !== "call" && told.has(message))) continue;
      told.add(message);
      unmet.push({ lane: lane.name, operationId: lane.operation?.meta.id, need, reason, message });
    }
  }
  return unmet;
}

async function asOpened(options: AgentOptions, onOpen: OnOpen, id: string): Promise<AgentOptions> {
  const session = await memoryRepo().create({ id });
  // A manual harness takes no step by itself, whatever `onOpen` sends to it.
  const { harness } = await AgentHarness.create({ ...options, session, drive: "manual" });
  try {
    await onOpen(harness, id);
    return { ...options, tools: await harness.getTools(), models: await harness.getModels() };
  } finally {
    await harness.close();
  }
}

async function shortfall(
  need: Need,
  config: Config,
  agent: Agent | undefined,
): Promise<Shortfall | undefined> {
  // Without its subagent a lane has nothing, which is said once.
  if (!agent)
    return need.kind === "subagent"
      ? ["missing", `The agent has no subagent ${need.name}, whose run would be blocked.`]
      : undefined;
  switch (need.kind) {
    case "subagent": {
      if (need.typed === undefined || need.typed === (agent.output !== undefined)) return undefined;
      const change = need.typed ? "lost its" : "gained an";
      return [
        "changed_output",
        `The subagent ${need.name} has ${change} output schema, so its call would fail.`,
      ];
    }
    case "model": {
      const identity = need.model ?? modelIdentity(agent.model);
      const model = await reach(config, identity);
      if (!model)
        return [
          "missing",
          `The agent cannot reach the model ${modelName(identity)}, so the run would be blocked.`,
        ];
      if (need.polled && !config.models.poll)
        return [
          "missing",
          `The model port cannot poll, so the response of ${modelName(identity)} would be lost.`,
        ];
      const problem = need.polled ? undefined : whyUnpriced(model, need.limits, config);
      return problem ? ["unpriced", `The run would fail. ${problem}`] : undefined;
    }
    case "fallback":
      for (const fallback of agent.fallback) {
        const model = await reach(config, modelIdentity(fallback));
        if (model && !whyUnpriced(model, need.limits, config)) return undefined;
      }
      return [
        "missing",
        `The agent has no fallback that the run can use, and it is using one since ${modelName(need.model)} failed.`,
      ];
    case "tool":
      return agent.tools.has(need.name)
        ? undefined
        : [
            "missing",
            `The agent has no tool ${need.name}, which the lane has pinned, so it would refuse messages.`,
          ];
    case "call":
      return (await callShortfall(need, agent)) ?? subagentShortfall(need, config, agent);
  }
}

/** A subagent that has begun has a lane, which says this itself. */
async function subagentShortfall(
  { name, status, limits }: Extract<Need, { kind: "call" }>,
  config: Config,
  agent: Agent,
): Promise<Shortfall | undefined> {
  const subagent =
    status !== "effect_pending" && agent.tools.get(name)?.tool.profile && config.agents.get(name);
  const model = subagent && (await reach(config, modelIdentity(subagent.model)));
  const problem = model && whyUnpriced(model, limits, config);
  return problem ? ["unpriced", `The subagent ${name} would fail. ${problem}`] : undefined;
}

function whyUnpriced(model: Model, limits: Limits | undefined, { quotas }: Config): string | undefined {
  return (limits && unenforceableCap(limits, model)) ?? unenforceableQuota(quotas, model);
}

async function callShortfall(
  { name, status, args, signature }: Extract<Need, { kind: "call" }>,
  agent: Agent,
): Promise<Shortfall | undefined> {
  const { tool, schema } = agent.tools.get(name) ?? {};
  const call = CALLS[status];
  if (!tool || !schema) return ["missing", `The agent has no tool ${name}, so ${call} would block its run.`];
  const hasBegun = status === "effect_pending";
  const ends = hasBegun ? "would end with an unknown outcome" : "would end with an error";
  if (hasBegun && tool.replay !== "safe")
    return ["not_safe", `The tool ${name} is no longer replay: "safe", so ${call} ${ends}.`];
  if (!args) return undefined;

  const reading = readWithSlips(schema, args, (json) => effect(() => parseOrRefuse(schema, json)));
  const parsed =
    status === "planned" ? (await withEffects(reading)).parsed : await parseOrRefuse(schema, args);
  if (!parsed.ok)
    return [
      "invalid_arguments",
      `The schema of ${name} refuses the arguments of ${call}, which ${ends}. ${parsed.error}`,
    ];
  if (signature === undefined || signature === signatureOf(parsed.value, args)) return undefined;
  const outcome = hasBegun ? ends : "would be asked about again";
  return ["changed_arguments", `The schema of ${name} changes the arguments of ${call}, which ${outcome}.`];
}

async function reach(config: Config, identity: ModelIdentity) {
  const find = () =>
    config.models.find(
      identity,
      config.supplied.find((model) => modelName(model) === modelName(identity)),
    );
  if (!find()) await config.models.load?.();
  return find();
}
