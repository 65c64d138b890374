// A tool that was passed in by name runs as it is, but its waits are answered here, since a replay waits for nothing.
import { setImmediate } from "node:timers/promises";
import { InvalidInput, type JsonValue } from "@keelson/session";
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

/** @throws InvalidInput unless each name is that of a tool which a replay can run. */
export function checkRealTools(names: readonly string[], tools: readonly Tool[]): void {
  if (!Array.isArray(names)) throw new InvalidInput("runTools is not an array. Pass the names of tools.");
  const all = new Set(tools);
  for (const tool of all) for (const inner of tool.profile?.tools ?? []) all.add(inner);
  for (const name of names) {
    const named = [...all].filter((tool) => tool.name === name);
    if (named.length === 0)
      throw new InvalidInput(`The agent has no tool ${JSON.stringify(name)} to run. Check the name.`);
    if (named.every((tool) => tool.external))
      throw new InvalidInput(`Tool ${name} is external, so it has no code to run. Leave it out.`);
    if (named.every((tool) => tool.profile))
      throw new InvalidInput(
        `${name} is a subagent, whose run is replayed with its parent's. Name its tools, or replay its run by id.`,
      );
  }
}
