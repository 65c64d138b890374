import type { HookMap, HookName } from "@keelson/runtime";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { Injected, type World } from "../world/world.ts";

/** The simulated provider has no wire payload. */
type Simulated = Exclude<HookName, "before_payload">;

/** What each hook answers, now and then. */
const ANSWERS: {
  [Name in Simulated]: (event: HookMap[Name]["event"], world: World) => HookMap[Name]["result"] | undefined;
} = {
  before_drive: () => undefined,
  before_run: () => ({ messages: ["From a hook"] }),
  transform_context: ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}!` }),
  before_request: () => undefined,
  after_response: ({ message }) => ({ message }),
  before_tool: ({ args }, world) => (world.chance(0.5) ? { block: "No." } : { args: { ...args, more: 1 } }),
  after_tool: () => ({ details: { seen: true } }),
  before_compaction: (_, world) => (world.chance(0.5) ? { decline: true } : { summary: "From a hook" }),
  before_navigation: (_, world) => (world.chance(0.5) ? { decline: true } : { summary: "From a hook" }),
  before_run_end: () => ({ messages: ["One more thing"] }),
};

/** Gives a harness hooks and listeners that are slow, hang and throw. */
export function addHandlers(run: Run, owner: Process) {
  const { world, promises } = run;
  const { hooks, events } = owner.harness;
  const addHook = <Name extends Simulated>(name: Name) =>
    hooks.on(name, async (event) => {
      if (world.fault("hook hangs", 0.04)) await owner.sleep(1000);
      else if (!world.probing) await owner.sleep(world.between(0, 10));
      if (world.fault("hook throws", 0.05)) throw new Injected("The hook threw.");
      return !world.calm && world.chance(0.2) ? ANSWERS[name](event, world) : undefined;
    });
  for (const name of Object.keys(ANSWERS) as Simulated[])
    if (world.intensity(`hook ${name}`) >= 3) addHook(name);

  events.on("fault", ({ error }) => {
    world.check("only storage faults the harness", owner.diskBroke, error);
    world.after(world.between(0, 20), () => owner.stop(), owner);
  });
  events.on("handler_error", ({ handler, error }) => {
    world.check(
      "no call fails unexpectedly",
      /^The (hook|listener) threw|^It had not returned/.test(error),
      `${handler}: ${error}`,
    );
  });
  if (world.intensity("listener that calls back") > 1) {
    events.on("approval_requested", async ({ invocationId }) => {
      if (world.probing || owner.dead) return;
      promises.approving.add(invocationId);
      const result = await owner.harness.approve(invocationId).catch(() => undefined);
      if (result?.ok && !owner.dead) promises.decision(invocationId, result.value);
    });
  }
  if (world.intensity("listeners") < 3) return;
  events.on(
    world.pick(["entry_added", "tool_end", "run_end", "operation_update", "run_suspend"]),
    async () => {
      await owner.lag("listener");
      if (world.fault("listener throws", 0.05)) throw new Injected("The listener threw.");
    },
  );
}
