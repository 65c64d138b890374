// An agent cannot be handed over without the `toolContext` that its tools need.
import { createCluster } from "@keelson/cluster";
import {
  AgentHarness,
  type AgentHarnessOptions,
  type AgentOptions,
  createHost,
  defineTool,
  type HostOptions,
  type JsonObject,
  type Repo,
  type Session,
  subagent,
  type Tool,
  type ToolInvocation,
} from "keelson";
import { exactly } from "./assert.ts";

declare const session: Session;
declare const repo: Repo;
declare const url: string;

const named = { name: "tool", description: "", parameters: { type: "object" } };
const needing = <Needed>() =>
  defineTool({ ...named, execute: (_, call: ToolInvocation<Needed>) => call.toolContext });
const [plain, query, greet] = [needing<unknown>(), needing<{ db: string }>(), needing<{ user: string }>()];
const clerk = subagent({ name: "clerk", description: "", systemPrompt: "", tools: [plain, query] });
const both = { db: "", user: "" };

await AgentHarness.create({ session, tools: [] });
await AgentHarness.create({ session, tools: [plain, needing<string | undefined>()] });
await AgentHarness.create({ session, tools: [plain, query, greet, clerk], toolContext: both });
await AgentHarness.create({
  session,
  tools: [query],
  toolContext: async ({ actor = "" }) => ({ db: actor }),
});
// @ts-expect-error It is missing.
await AgentHarness.create({ session, tools: [plain, query] });
// @ts-expect-error It is missing.
await AgentHarness.create({ session, tools: [query, plain] });
// @ts-expect-error A subagent's tool needs it.
await AgentHarness.create({ session, tools: [clerk] });
// @ts-expect-error It serves only one of the tools.
await AgentHarness.create({ session, tools: [query, greet], toolContext: { db: "" } });
// @ts-expect-error It gives too little.
await AgentHarness.create({ session, tools: [query], toolContext: () => ({}) });

const tools = [plain, query] as const;
// @ts-expect-error It is missing.
await AgentHarness.create({ session, tools });
const unlike = [{} as Tool<{ order: string }>, {} as Tool<{ sql: string }, { db: string }>];
// @ts-expect-error It is missing.
await AgentHarness.create({ session, tools: unlike });
const unnamed = { tools } satisfies AgentOptions;
// @ts-expect-error It is missing.
await AgentHarness.create({ ...unnamed, session });

const agent: AgentOptions<{ db: string }> = { tools, toolContext: both };
await AgentHarness.create({ ...agent, session });
// @ts-expect-error It is missing.
export const lacking: AgentOptions<{ db: string }> = { tools };
await AgentHarness.create<{ db: string }>({
  session,
  toolContext: both,
  tools: [defineTool({ ...named, execute: (_, call) => exactly<string>()(call.toolContext.db) })],
});

// Options of any context still pass where none is named, and through a function that is generic in it.
declare const hosting: HostOptions<{ db: string }>;
export const widened: [AgentOptions, HostOptions, Tool[]] = [agent, hosting, [query, clerk]];
export const attach = <Given>(given: AgentOptions<Given>) =>
  AgentHarness.create<Given>({ ...given, session });
export const inferring = <Given>(given: AgentHarnessOptions<Given>) => AgentHarness.create(given);
export const host = <Given>(given: HostOptions<Given>) => createHost(given);
export interface Extended extends AgentOptions {
  readonly name: string;
}

createHost({ repo, agent: () => agent });
createHost({ repo, agent: () => ({ tools: [plain] }) });
createHost({ repo, agent: async (db) => ({ tools: [plain, clerk], toolContext: () => ({ db }) }) });
// @ts-expect-error It is missing.
createHost({ repo, agent: () => ({ tools: [plain, query] }) });
// @ts-expect-error It is missing.
createHost({ repo, agent: async (id) => ({ systemPrompt: id, tools: [clerk] }) });

await createCluster({ url });
await createCluster({ url, agent: () => ({ tools: [query, greet], toolContext: both }) });
// @ts-expect-error It is missing.
await createCluster({ url, agent: () => ({ tools: [plain, query] }) });

// Until its fields are declared, metadata is any JSON object.
defineTool({ ...named, execute: (_, call) => exactly<JsonObject | undefined>()(call.metadata) });
