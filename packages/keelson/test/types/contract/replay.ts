import { type AgentOptions, defineTool, type Session, type ToolInvocation } from "keelson";
import { replayRun } from "keelson/testing";

declare const session: Session;
declare const agent: AgentOptions<{ db: string }>;
const look = defineTool({
  name: "look",
  description: "Looks",
  parameters: {},
  execute: (_, call: ToolInvocation<{ db: string }>) => call.toolContext.db,
});

void replayRun({ session, agent });
void replayRun({ session, agent: { tools: [look], toolContext: { db: "test" } } });
// @ts-expect-error The tool needs a context.
void replayRun({ session, agent: { tools: [look] } });
