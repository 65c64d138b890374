import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, withTelemetryContext } from "@keelson/session";
import { ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { beforeEach, expect, test } from "vitest";
import { calls, gate, tool, world } from "../support.ts";
import { settle } from "./helpers.ts";

const exporter = new InMemorySpanExporter();
trace.setGlobalTracerProvider(
  new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
);
const tracer = trace.getTracer("application");
beforeEach(() => exporter.reset());

const named = (name) => exporter.getFinishedSpans().filter((span) => span.name === name);

/** Each finished span, as the names from its root down to it. */
function paths() {
  const spans = exporter.getFinishedSpans();
  const path = (span) => {
    const parent = spans.find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId);
    return parent ? `${path(parent)} > ${span.name}` : span.name;
  };
  return spans.map(path).sort();
}

async function request(name, work) {
  const span = tracer.startSpan(name);
  await work(withTelemetryContext(trace.setSpan(ROOT_CONTEXT, span)));
  span.end();
}

test.each([
  ["aws.bedrock", ["amazon-bedrock", "bedrock.anthropic"]],
  ["azure.ai.openai", ["azure-openai-responses", "azure"]],
  ["gcp.vertex_ai", ["google-vertex", "google.vertex", "googleVertex.anthropic", "vertex"]],
  ["gcp.gemini", ["google"]],
  ["mistral_ai", ["mistral"]],
  ["moonshot_ai", ["moonshotai", "moonshotai-cn"]],
  ["openai", ["openai", "openai-codex"]],
  ["x_ai", ["xai"]],
  ["google-proxy", ["google-proxy"]],
])(
  "a request's span has the conventions' provider name %s, and its cached tokens",
  async (name, providers) => {
    const usage = { input: 10, cacheRead: 200, cacheWrite: 30, output: 5 };
    for (const provider of providers) {
      const { harness } = await world().open(
        scriptedModels([{ text: "Hi", usage }], { model: { provider } }),
      );
      await harness.prompt("Go");
    }
    const attributes = {
      "gen_ai.provider.name": name,
      "gen_ai.usage.input_tokens": 240,
      "gen_ai.usage.cache_read.input_tokens": 200,
      "gen_ai.usage.cache_write.input_tokens": 30,
      "gen_ai.usage.cache_creation.input_tokens": 30,
    };
    expect(named("chat model")).toMatchObject(providers.map(() => ({ attributes })));
  },
);

test("concurrent runs each nest under their own caller, down to a tool's own spans", async () => {
  const t = (_, call) => tracer.startSpan("query", {}, call.context.telemetryContext).end();
  const { harness } = await world().open(({ messages }) => (messages.length === 1 ? calls("t") : "Done"), {
    tools: [tool("t", t)],
  });
  const run = (name) =>
    request(name, async (context) => (await harness.lane(name)).prompt("Go", undefined, context));
  await Promise.all(["a", "b"].map(run));
  const under = ["", " > chat model", " > chat model", " > execute_tool t", " > execute_tool t > query"];
  expect(paths()).toEqual(
    ["a", "b"].flatMap((name) => [name, ...under.map((rest) => `${name} > invoke_agent ${name}${rest}`)]),
  );
});

test("spans follow the GenAI conventions, and hold no content", async () => {
  const usage = { input: 10, output: 5, cacheRead: 100 };
  const script = [
    { text: "secret", toolCalls: [{ name: "t", id: "c1", args: { secret: 1 } }], usage },
    { error: { message: "secret", status: 401 } },
  ];
  const tools = [tool("t", () => Promise.reject(new Error("secret")))];
  const { harness } = await world().open(script, { tools, systemPrompt: "secret" });
  await harness.prompt({ prompt: "secret", operationId: "op" });
  const failed = { status: { code: SpanStatusCode.ERROR } };
  expect(named("invoke_agent main")).toMatchObject([
    {
      ...failed,
      attributes: {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": "s",
        "keelson.run.id": "op",
        "keelson.outcome": "failed",
        "error.type": "provider_error",
      },
    },
  ]);
  expect(named("chat model")).toMatchObject([
    {
      kind: SpanKind.CLIENT,
      attributes: {
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "model",
        "gen_ai.usage.input_tokens": 110,
        "gen_ai.usage.output_tokens": 5,
      },
    },
    { ...failed, attributes: { "error.type": "401" } },
  ]);
  expect(named("execute_tool t")).toMatchObject([{ ...failed, attributes: { "gen_ai.tool.call.id": "c1" } }]);
  const recorded = exporter
    .getFinishedSpans()
    .map(({ attributes, events, status }) => [attributes, events, status]);
  expect(JSON.stringify(recorded)).not.toContain("secret");
});

test("a subagent nests under its call, in a span that is named for the agent and not for the call", async () => {
  const tools = [subagent({ name: "clerk", description: "Files", systemPrompt: "" })];
  const { harness } = await world().open(
    [{ toolCalls: [{ name: "clerk", args: { task: "File" } }] }, "Filed", "Done"],
    { tools },
  );
  await harness.prompt("Go");
  expect(paths()).toContain("invoke_agent main > execute_tool clerk > invoke_agent clerk > chat model");
});

test("a suspension or a close ends the open spans, and the next drive belongs to its own caller", async () => {
  const started = gate();
  const t = tool("t", () => started.resolve() ?? gate(), { approval: true });
  const { harness } = await world().open([calls("t")], { tools: [t] });
  const { approvals } = unwrap(await harness.prompt("Go"));
  await harness.approve(approvals[0].invocationId);
  const resumed = request("later", (context) => harness.resume(context));
  await started;
  await harness.close();
  await resumed;
  await settle();
  expect(named("invoke_agent main").map(({ attributes }) => attributes["keelson.outcome"])).toEqual([
    "suspended",
    "interrupted",
  ]);
  expect(paths()).toContain("later > invoke_agent main > execute_tool t");
});
