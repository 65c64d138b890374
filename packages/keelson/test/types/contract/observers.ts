import {
  type AgentHarness,
  applyEvent,
  type Context,
  type Frame,
  type HarnessEvent,
  type HookName,
  type JsonObject,
  type LaneSnapshot,
  type SessionSnapshot,
} from "keelson";
import { exactly } from "./assert.ts";

declare const harness: AgentHarness;

declare const name: HookName;
exactly<
  | "before_drive"
  | "before_run"
  | "transform_context"
  | "before_request"
  | "before_payload"
  | "after_response"
  | "before_tool"
  | "after_tool"
  | "before_compaction"
  | "before_navigation"
  | "before_run_end"
>()(name);

harness.hooks.on("before_tool", (event, context) => {
  exactly<JsonObject>()(event.args);
  exactly<string>()(event.runId);
  exactly<AbortSignal>()(event.signal);
  exactly<Context>()(context);
  return { block: "No" };
});
harness.hooks.on("before_drive", async ({ operation }) => {
  exactly<"run" | "compaction" | "navigation">()(operation);
});
harness.hooks.on("before_tool", ({ toolName }) => (toolName === "rm" ? { block: "No" } : undefined));
// @ts-expect-error Only `transform_context` can change the system prompt.
harness.hooks.on("before_run", () => ({ systemPrompt: "" }));
// @ts-expect-error It can only throw.
harness.hooks.on("before_drive", () => ({ messages: [] }));
// @ts-expect-error There is no such hook.
harness.hooks.on("before_resume", () => {});

harness.hooks.on("transform_context", ({ messages: [message] }) => {
  if (message?.role !== "assistant" || message.content[0]?.type !== "text") return;
  // @ts-expect-error What a hook is handed is frozen.
  message.content[0].text = "Redacted";
  // @ts-expect-error So are its lists.
  message.content.pop();
  // @ts-expect-error And its fields.
  message.content = [];
});
harness.hooks.on("after_tool", ({ result }) => {
  if (result.content[0]?.type !== "text") return;
  // @ts-expect-error A result is frozen too.
  result.content[0].text = "Redacted";
});
harness.hooks.on("after_response", ({ message }) => {
  // @ts-expect-error And a response.
  message.usage.cost.total = 0;
});

harness.events.on("message_update", (event, context) => {
  exactly<Frame>()(event.frame);
  exactly<string>()(event.lane);
  exactly<Context>()(context);
});
harness.events.on("*", (event) => exactly<HarnessEvent>()(event));
// @ts-expect-error Only a watcher is resynced.
harness.events.on("resync", () => {});

const watch = await harness.watch();
watch.start((event, context) => {
  exactly<LaneSnapshot>()(applyEvent(watch.snapshot, event));
  exactly<Context>()(context);
  if (event.type === "resync") exactly<LaneSnapshot>()(event.snapshot);
});
// @ts-expect-error A snapshot is frozen.
watch.snapshot.transcript.pop();
exactly<SessionSnapshot>()((await harness.watchSession()).snapshot);

// @ts-expect-error The assertion itself can fail.
exactly<string>()(JSON.parse(""));
