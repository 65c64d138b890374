// A server to kill. Its model calls a tool and then says `ending`. Without one it hangs in mid-answer.
import { serve } from "@keelson/server";
import { createHost, defineTool, sqliteRepo } from "keelson";
import { scriptedModels } from "keelson/testing";

const [store, port, ending] = process.argv.slice(2);
const look = defineTool({
  name: "look",
  description: "Looks",
  parameters: { type: "object" },
  execute: () => "Seen",
});
async function* hang() {
  yield "Draft";
  await new Promise(() => {});
}
const models = scriptedModels(({ messages }) =>
  messages.at(-1).role === "user"
    ? { text: "Looking", toolCalls: [{ name: "look", args: {} }] }
    : { text: ending || hang() },
);
const agent = () => ({ models, tools: [look], retry: { baseDelayMs: 1 } });
const host = await createHost({ repo: await sqliteRepo(store), agent });
process.send((await serve({ host, port: Number(port), token: "secret" })).url);
process.on("disconnect", () => process.exit());
