// An application that the tests kill. It logs each effect to a file, and tells its parent where it is.
import { appendFileSync } from "node:fs";
import { AgentHarness, defineTool, jsonlRepo, sqliteRepo } from "keelson";

const { backend, model } = JSON.parse(process.argv[2]);
const tell = (message) => new Promise((resolve) => process.send(message, resolve));

// A killed parent must not leave this process waiting. The listener also keeps it alive while a tool hangs.
process.on("disconnect", () => process.exit());

/** `hang` and `die` say what the tool does after its effect. It hangs on its first run only. */
const effect = (name, replay) =>
  defineTool({
    name,
    replay,
    description: name,
    parameters: { type: "object" },
    async execute(args, call) {
      const log = (what) =>
        appendFileSync("effects.log", `${JSON.stringify({ what, args, id: call.invocationId })}\n`);
      if (args.step) await call.step("step", () => log("step"));
      log(name);
      if (args.die) process.kill(process.pid, "SIGKILL");
      if (args.hang && !(await call.getMemo("hung"))) {
        call.update("Halfway", { checkpoint: true });
        await call.setMemo("hung", true);
        await tell({ type: "hanging" });
        await new Promise(() => {});
      }
      return `${name} done`;
    },
  });

const repo = await (backend === "sqlite" ? sqliteRepo("store.db") : jsonlRepo("."));
const { harness } = await AgentHarness.create({
  session: await repo.open("s", { create: true }),
  model,
  thinkingLevel: "low",
  retry: { baseDelayMs: 0 },
  tools: [effect("a"), effect("b"), effect("safe", "safe")],
});
await tell({ type: "opened", snapshot: (await harness.watch()).snapshot });
harness.events.on("tool_end", ({ toolName }) => tell({ type: `${toolName} ended` }));
const { value: outcome } = await harness.prompt({ prompt: "Go", operationId: process.argv[3] });
await harness.close();
await repo.close();
await tell({ type: "finished", outcome });
process.disconnect();
