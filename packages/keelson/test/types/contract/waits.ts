import type { JsonValue, ToolInvocation, WaitOptions } from "keelson";
import { z } from "zod";
import { exactly } from "./assert.ts";

declare const call: ToolInvocation;
declare const options: WaitOptions;
const schema = z.object({ cents: z.number() });

// Only a wait that can time out gives undefined.
exactly<JsonValue>()(await call.waitFor("paid"));
exactly<JsonValue | undefined>()(await call.waitFor("paid", { timeoutMs: 1 }));
exactly<JsonValue | undefined>()(await call.waitFor("paid", options));
exactly<{ cents: number }>()(await call.waitFor("paid", { schema }));
exactly<{ cents: number } | undefined>()(await call.waitFor("paid", { schema, timeoutMs: 1 }));
exactly<number>()(await call.waitFor("paid", { schema: { type: "number" } }));

// @ts-expect-error A sleep has a name.
await call.sleep(1000);
// @ts-expect-error There is no such option.
await call.waitFor("paid", { timeout: 1 });
