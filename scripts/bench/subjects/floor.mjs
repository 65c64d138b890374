// An agent loop that stores nothing.
import { Agent } from "@mariozechner/pi-agent-core";
import { createAssistantMessageEventStream } from "@mariozechner/pi-ai";
import { KILOBYTE, MODEL, piStream, plain, TOOL } from "../script.mjs";

const agents = new Map();

export async function open({ plan, served }) {
  const execute = async () => ({ content: [{ type: "text", text: KILOBYTE }] });
  const initialState = { model: served ?? MODEL, tools: [{ ...TOOL, label: TOOL.name, execute }] };
  const reach = served
    ? { getApiKey: () => "none" }
    : { streamFn: piStream(plan, createAssistantMessageEventStream) };
  return {
    async lane(name) {
      const agent = agents.get(name) ?? new Agent({ initialState, ...reach });
      agents.set(name, agent);
      return {
        run: () => agent.prompt("Go"),
        subscribe: async (heard) =>
          agent.subscribe(({ assistantMessageEvent: event }) => event?.delta && heard(event.delta)),
        messages: async () => agent.state.messages.map(plain),
      };
    },
    close: async () => {},
  };
}
