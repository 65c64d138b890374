import type { ToolInvocation } from "@keelson/runtime";
import { SIGNALS } from "../harness/wait-actions.ts";
import type { Invocation, Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { Random } from "../world/random.ts";

const GOOD = { type: "string", pattern: "^good" };
const TIMES = [0, 10, 60, 400] as const;

/**
 * Sleeps and waits for signals, singly, together and in races, and checks what the tool is given.
 * @param serial Fixes the waits, since each entry of a call must ask for the same.
 */
export async function playWaits(
  { world, disk }: Run,
  owner: Process,
  { waits, steps }: Invocation,
  serial: number,
  call: ToolInvocation,
) {
  const script = new Random(serial * 1000 + world.seed);
  const same = (key: string, outcome: unknown) => {
    const seen = waits.get(key) ?? { askedAt: 0 };
    const holds = !("outcome" in seen) || seen.outcome === outcome;
    world.check("a wait gives each entry the same", owner.dead || holds, `${call.invocationId} ${key}`);
    waits.set(key, { ...seen, outcome });
  };
  const wait = (key: string) => {
    const { askedAt } = waits.get(key) ?? { askedAt: world.now };
    if (!waits.has(key)) waits.set(key, { askedAt });
    const isSleep = script.chance(0.35);
    const ms = isSleep || script.chance(0.6) ? script.pick(TIMES) : undefined;
    const schema = script.chance(0.3) ? GOOD : undefined;
    const given: Promise<unknown> = isSleep
      ? call.sleep("nap", Number(ms))
      : call.waitFor(script.pick(SIGNALS), { timeoutMs: ms, schema });
    return given.then((outcome) => {
      world.count("endings", outcome ? "a signal" : isSleep ? "a sleep" : "a timeout");
      const isRight = outcome
        ? !schema || String(outcome).startsWith("good")
        : world.now >= askedAt + Number(ms);
      world.check("a wait ends only when it is over", isRight, `${call.invocationId} ${key} gave ${outcome}`);
      if (outcome)
        world.check("a tool is given only what is synced", disk.isDurable(`taken/${outcome}`), key);
      same(key, outcome);
      return key;
    });
  };
  const step = async (name: string) => {
    await call.step(name, () => {
      world.check("a finished step is not run again", owner.stale || !steps.has(name), call.invocationId);
      return owner.sleep(world.between(0, 15));
    });
    steps.add(name);
  };

  for (let round = script.pick([1, 1, 2, 3]); round > 0; round--) {
    const [first, second] = [`${round}a`, `${round}b`];
    const shape = script.pick(["one", "one", "all", "race", "step"]);
    if (shape === "race") same(`${round}`, await Promise.race([wait(first), wait(second)]));
    else await Promise.all([wait(first), shape === "all" && wait(second), shape === "step" && step(second)]);
  }
}
