// A tool that was passed in by name runs as it is, but its waits are answered here, since a replay waits for nothing.
import { setImmediate } from "node:timers/promises";
import { InvalidInput, type JsonValue } from "@keelson/session";
import type { Agent } from "../../config/agents.ts";
import { compileSchema } from "../../input/schema.ts";
import type { Tool, ToolInvocation, WaitOptions } from "../../tool.ts";

/** A tool that polls between sleeps would otherwise poll without pause and without end. */
const MAX_SLEEPS = 100;

/** What a tool returned, or why it could not go on. */
export type RealOutcome = { readonly returned: unknown } | { readonly stuck: string };

/** @param signals The values of signals, by name. Those that a run took are not stored. */
export function runRealTool(
  tool: Tool,
  args: unknown,
  call: ToolInvocation,
  signals: Readonly<Record<string, JsonValue | undefined>>,
): Promise<RealOutcome> {
  return new Promise((resolve, reject) => {
    // As with any wait that is not over, no `catch` or `finally` of the tool's runs.
    const giveUp = (stuck: string) => new Promise<never>(() => resolve({ stuck }));
    let sleeps = 0;
    const waits = {
      // A signal that is given wins a race with a sleep.
      sleep: () =>
        ++sleeps > MAX_SLEEPS ? giveUp(`it slept more than ${MAX_SLEEPS} times`) : setImmediate(),
      async waitFor(name: string, { schema }: WaitOptions = {}) {
        const signal = `the signal ${JSON.stringify(name)}`;
        if (!Object.hasOwn(signals, name)) return giveUp(`it waits for ${signal}, whose value is not stored`);
        const value = signals[name];
        if (value === undefined || !schema) return value as never;
        const parsed = await compileSchema(schema, `The schema of ${signal}`).parse(value);
        return (parsed.ok ? parsed.value : giveUp(`its schema refuses ${signal}`)) as never;
      },
    };
    const execute = async () => tool.execute(args, tool.replay === "safe" ? { ...call, ...waits } : call);
    execute().then((returned) => resolve({ returned }), reject);
  });
}

/** A tool's name in `runTools`, when nothing but it can be meant. */
export function fullName(profile: string | undefined, name: string): string {
  return profile === undefined ? name : `${profile}/${name}`;
}

/**
 * The full names of the tools that are to run. A subagent's tool may share its name with another, and do far more.
 * @throws InvalidInput unless each name means one tool, and a replay can run that.
 */
export function chooseTools(
  names: readonly string[],
  agents: ReadonlyMap<string | undefined, Agent>,
): Set<string> {
  const all = [...agents].flatMap(([profile, { tools }]) =>
    [...tools.values()].map(({ tool }) => ({ tool, full: fullName(profile, tool.name) })),
  );
  const chosen = names.flatMap((name) => {
    const named = all.filter(({ tool, full }) => name === full || name === tool.name);
    const exact = named.find(({ full }) => name === full);
    const tool = (exact ?? named[0])?.tool;
    if (!tool)
      throw new InvalidInput(`The agent has no tool ${JSON.stringify(name)} to run. Check the name.`);
    const same = named.filter((each) => each.tool === tool);
    if (!exact && same.length < named.length)
      throw new InvalidInput(
        `Several subagents have a tool ${name}. Name ${named.map(({ full }) => full).join(" or ")}.`,
      );
    if (tool.external)
      throw new InvalidInput(`Tool ${name} is external, so it has no code to run. Leave it out.`);
    if (tool.profile || all.some((each) => each.tool.companions?.includes(tool)))
      throw new InvalidInput(
        `${name} is a subagent or looks after one, whose run is replayed with its parent's. Name its tools, or replay its run by id.`,
      );
    return same.map(({ full }) => full);
  });
  return new Set(chosen);
}
