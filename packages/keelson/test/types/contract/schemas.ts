import { AgentHarness, defineTool, type JsonValue, type Session, unwrap } from "keelson";
import Type from "typebox";
import { z } from "zod";
import { exactly } from "./assert.ts";

declare const harness: AgentHarness;
declare const session: Session;
const about = { name: "t", description: "" };

const zod = z.object({ order: z.string(), count: z.number().default(1), note: z.string().optional() });
const typebox = Type.Object({ order: Type.String(), count: Type.Optional(Type.Number()) });

const tools = [
  defineTool({
    ...about,
    parameters: zod,
    async execute(_, call) {
      const stored = await call.step("s", async () => ({ at: new Date(), ids: [1], cents: 1 }));
      exactly<{ at: string; ids: number[]; cents: number }>()(stored);
    },
  }),
  defineTool({
    ...about,
    parameters: zod,
    approval: (args) => args.count > 1,
    execute(args) {
      exactly<string>()(args.order);
      exactly<number>()(args.count);
      exactly<string | undefined>()(args.note);
      // @ts-expect-error The schema has no such field.
      args.other;
    },
  }),
  defineTool({
    ...about,
    parameters: typebox,
    execute(args) {
      exactly<string>()(args.order);
      exactly<number | undefined>()(args.count);
    },
  }),
  defineTool({
    ...about,
    parameters: {
      type: "object",
      properties: { size: { enum: ["s", "l"] }, tags: { type: "array", items: { type: "string" } } },
      required: ["size"],
    },
    execute(args) {
      exactly<"s" | "l">()(args.size);
      exactly<string[] | undefined>()(args.tags);
    },
  }),
];
await AgentHarness.create({ session, tools });

const byZod = unwrap(await harness.prompt({ prompt: "", output: zod }));
if (byZod.kind === "completed") exactly<number | undefined>()(byZod.output?.count);

const byTypebox = unwrap(await harness.prompt({ prompt: "", output: typebox }));
if (byTypebox.kind === "completed") exactly<string | undefined>()(byTypebox.output?.order);

const byJson = unwrap(
  await harness.prompt({
    prompt: "",
    output: { type: "object", properties: { done: { type: "boolean" } }, required: ["done"] },
  }),
);
if (byJson.kind === "completed") exactly<boolean | undefined>()(byJson.output?.done);

const untyped = unwrap(await harness.prompt({ prompt: "" }));
if (untyped.kind === "completed") exactly<JsonValue | undefined>()(untyped.output);
