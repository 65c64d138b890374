import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { AIMessage, HumanMessage, RemoveMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import {
  END,
  MessagesDeltaValue,
  MessagesValue,
  REMOVE_ALL_MESSAGES,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { KILOBYTE, nextCalls, streamAnswer, TOOL } from "../script.mjs";

/** The loop of a model and its one tool, with the messages in this channel. */
export const agentGraph = (channel, model, work) =>
  new StateGraph(new StateSchema({ messages: channel }))
    .addNode("model", model)
    .addNode("tools", new ToolNode([work]))
    .addEdge(START, "model")
    .addConditionalEdges("model", ({ messages }) => (messages.at(-1).tool_calls.length > 0 ? "tools" : END))
    .addEdge("tools", "model");

export const toolCallsOf = (calls) => calls.map(({ id, name, arguments: args }) => ({ id, name, args }));

function compile({ directory, plan }) {
  async function model({ messages }, config) {
    const calls = nextCalls(plan, messages.at(-1).tool_call_id);
    await setImmediate();
    const content = calls.length > 0 ? "" : await streamAnswer(plan, (delta) => config.writer?.(delta));
    return { messages: [new AIMessage({ content, tool_calls: toolCallsOf(calls) })] };
  }
  const checkpointer = SqliteSaver.fromConnString(join(directory, "store.db"));
  const work = tool(async () => KILOBYTE, {
    name: TOOL.name,
    description: TOOL.description,
    schema: TOOL.parameters,
  });
  // The delta channel is the faster to write. The plain one is the faster to reopen, since it replays nothing.
  const graph = agentGraph(plan.reopens ? MessagesValue : MessagesDeltaValue, model, work).compile({
    checkpointer,
  });
  return { graph, close: async () => checkpointer.db.close() };
}

export const thread = (name) => ({
  configurable: { thread_id: name },
  durability: "sync",
  recursionLimit: 1e9,
});

export async function open(options) {
  const { graph, close } = compile(options);
  return {
    async lane(name) {
      const stored = async () => (await graph.getState(thread(name))).values.messages;
      let listener;
      return {
        async run() {
          const input = { messages: [new HumanMessage("Go")] };
          if (!listener) return graph.invoke(input, thread(name));
          for await (const delta of await graph.stream(input, { ...thread(name), streamMode: "custom" }))
            listener(delta);
        },
        async subscribe(heard) {
          listener = heard;
        },
        snapshot: async () => (await stored()).length,
        messages: async () =>
          (await stored()).map(({ type, content }) => ({
            role: type === "tool" ? "toolResult" : type,
            text: content,
          })),
      };
    },
    close,
  };
}

/** Its compaction replaces the state, and the history stays behind in earlier checkpoints. */
export async function build(options, before, after) {
  const { graph, close } = compile(options);
  const replace = (count, ...first) => {
    const messages = [
      new RemoveMessage({ id: REMOVE_ALL_MESSAGES }),
      ...first,
      ...Array.from({ length: count }, () => new HumanMessage(KILOBYTE)),
    ];
    return graph.updateState(thread("main"), { messages }, "tools");
  };
  for (let left = before; left > 0; left -= 1000) await replace(Math.min(left, 1000));
  await replace(after, new HumanMessage("Summary"));
  await close();
}
