// Starts a run whose two tools never return, and prints a line once both are at work.
import { createHost, defineTool, sqliteRepo } from "keelson";
import { scriptedModels } from "keelson/testing";

const replays = { charge: "never", look: "safe" };
let started = 0;
const execute = () => new Promise(() => ++started === 2 && console.log("at work"));
const tools = Object.entries(replays).map(([name, replay]) =>
  defineTool({ name, description: name, parameters: { type: "object" }, replay, execute }),
);
const models = scriptedModels([{ toolCalls: tools.map(({ name }) => ({ name })) }]);
const host = await createHost({ repo: await sqliteRepo(process.argv[2]), agent: () => ({ models, tools }) });
await host.send("s", "Charge the card");
// It ends with its parent, if that has not killed it.
process.stdin.on("end", () => process.exit()).resume();
