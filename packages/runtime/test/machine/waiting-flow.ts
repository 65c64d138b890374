import { messageText, unwrap, value } from "@keelson/session";
import { workRows } from "../../../session/test/work-rows.ts";
import { obedient, tool, world } from "../support.ts";

export const DAY = 86_400_000;
export const safe = (name, execute, more) =>
  tool(name, (_, call) => execute(call), { replay: "safe", ...more });
export const said = (result) => messageText(unwrap(result).finalMessage).replace(/^(re: )+/, "");
export const show = (given) => JSON.stringify(given) ?? "timed out";

/** A session whose tool `t` does this. Each `resume` and `signal` is made by a new process. */
export async function flow(execute, { backend = "memory", others = [], ...more } = {}) {
  const w = world(backend);
  const errors = [];
  const tools = [safe("t", execute, more), ...others];
  const open = async () => {
    const { harness } = await w.open(obedient, { tools });
    harness.events.on("wait_error", (event) => void errors.push(event));
    return harness;
  };
  await open();
  const stored = (namespace) => w.harness.session.scanValues(value(namespace, ""));
  return Object.assign(w, {
    errors,
    reopen: open,
    start: (text = "call t") => w.harness.prompt(text),
    resume: async (lane = "main") => (await (await open()).lane(lane)).resume(),
    signal: async (...args) => unwrap(await (await open()).signal(...args)),
    kept: async () => (await stored("keelson.signal.body")).map((body) => body.value.value).sort(),
    leftovers: async () => [...(await stored("keelson.op.memo")), ...(await workRows(w.repo))],
  });
}
