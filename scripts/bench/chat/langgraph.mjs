import assert from "node:assert/strict";
import { join } from "node:path";
import { AIMessage, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { MessagesDeltaValue, MessagesValue } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import pg from "pg";
import { KILOBYTE, plain } from "../script.mjs";
import { agentGraph, thread, toolCallsOf } from "../subjects/langgraph.mjs";
import { CHAT_TOOL, mayRun, respond, systemPrompt } from "./script.mjs";

const ROLES = { human: "user", ai: "assistant", tool: "toolResult" };

async function openSaver({ directory, postgres, poolSize }) {
  if (!postgres) {
    const checkpointer = SqliteSaver.fromConnString(join(directory, "store.db"));
    return { checkpointer, close: () => checkpointer.db.close() };
  }
  const checkpointer = new PostgresSaver(new pg.Pool({ connectionString: postgres.url, max: poolSize }));
  await checkpointer.setup();
  return { checkpointer, close: () => checkpointer.end() };
}

function convert(message) {
  const { role, text: content } = plain(message);
  if (role === "user") return new HumanMessage(content);
  if (role === "toolResult") return new ToolMessage({ content, tool_call_id: message.toolCallId });
  return new AIMessage({ content, tool_calls: toolCallsOf(message.content.filter(({ id }) => id)) });
}

export async function serve(job) {
  const { plan } = job;
  async function model({ messages }, { configurable }) {
    const last = [new SystemMessage(systemPrompt(configurable.thread_id)), ...messages].at(-1);
    const { calls, text } = await respond(
      plan,
      { text: last.content, toolCallId: last.tool_call_id },
      () => {},
    );
    return { messages: [new AIMessage({ content: text, tool_calls: toolCallsOf(calls) })] };
  }
  const { name, description, parameters: schema } = CHAT_TOOL;
  const work = tool(
    async (args) => {
      assert.ok(mayRun(name, args));
      return KILOBYTE;
    },
    { name, description, schema },
  );
  const { checkpointer, close } = await openSaver(job);
  // The two cost the same in a short conversation, and the delta channel half as much in a long one.
  const channel = plan.history ? MessagesDeltaValue : MessagesValue;
  const graph = agentGraph(channel, model, work).compile({ checkpointer });
  return {
    async ask(conversation, id, content) {
      const { messages } = await graph.invoke(
        { messages: [new HumanMessage({ id, content })] },
        thread(conversation),
      );
      return messages.at(-1).content;
    },
    seed: (conversation, messages) =>
      graph.updateState(thread(conversation), { messages: messages.map(convert) }, "model"),
    async messages(conversation) {
      const { values } = await graph.getState(thread(conversation));
      return values.messages.map(({ type, content }) => ({ role: ROLES[type], text: content }));
    },
    close,
  };
}
