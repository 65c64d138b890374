import { type AgentOptions, type LaneSnapshot, MAIN_LANE, modelName, type Session, type Tool } from "keelson";
import { lanePins } from "keelson/core";
import type { LoadedAgent } from "../agent/load-agent.ts";
import { CommandError } from "../errors.ts";
import { note } from "../output.ts";

/** How open runs go on under an agent. */
export interface Continuity {
  readonly options: AgentOptions;
  /** The lanes that must be pinned to the agent's model, or they would keep to another. */
  readonly switched: readonly string[];
}

/** The refusal of an open run that would go on as another agent. */
export function changedAgent(difference: string, remedy: string): CommandError {
  return new CommandError(
    `This run was started with ${difference}. ${remedy}, or pass --force to go on regardless.`,
  );
}

/**
 * Holds open runs to the tools and the model that they were started with.
 * @throws CommandError if the agent differs, unless `force` is set.
 */
export async function checkContinuity(
  session: Session,
  lanes: readonly LaneSnapshot[],
  { options }: LoadedAgent,
  force = false,
): Promise<Continuity> {
  const { tools = [], model } = options;
  // A background subagent brings tools of its own to the run.
  const brought = tools.flatMap((tool) => tool.companions ?? []);
  const registered = [...new Set([...tools, ...brought].map(({ name }) => name))];
  const now = modelName({ provider: model.provider, modelId: model.id });
  const lacking = new Set<string>();
  const switched: string[] = [];
  for (const { lane, operation, configuration } of lanes) {
    const pins = await session.getValue(lanePins(lane));
    // A subagent's tools and model come with the tool that runs it, and an abort needs neither.
    if (!operation || operation.status === "aborting" || pins?.profile) continue;
    const used = operation.kind === "run" ? configuration.activeToolNames : [];
    for (const name of used) if (!registered.includes(name)) lacking.add(name);
    const before = modelName(configuration.model);
    if (before === now || (pins?.model && lane !== MAIN_LANE)) continue;
    if (!force) throw changedAgent(`${before}, not ${now}`, `Pass --model ${before}`);
    note(`Going on with ${now} in place of ${before}.`, "yellow");
    switched.push(lane);
  }
  if (lacking.size === 0) return { options, switched };

  const names = [...lacking].join(", ");
  if (!force) throw changedAgent(`tools that are missing now: ${names}`, "Pass its --agent and --mcp");
  note(`Going on without ${names}.`, "yellow");
  // Pinning a shorter list would also free the run, but the session would never get the tools back.
  const activeToolNames = options.activeToolNames ?? registered;
  return {
    options: { ...options, tools: [...tools, ...[...lacking].map(standIn)], activeToolNames },
    switched,
  };
}

function standIn(name: string): Tool {
  const description = "This tool is no longer available.";
  return {
    name,
    description,
    parameters: { type: "object" },
    execute: () => ({ content: description, isError: true }),
  };
}
