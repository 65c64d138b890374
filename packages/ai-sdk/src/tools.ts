import { ProviderContext } from "@keelson/core/internal";
import {
  checkOptions,
  type Entry,
  errorMessage,
  InvalidInput,
  type JsonObject,
  toJson,
} from "@keelson/session";
import { asSchema, type FlexibleSchema, type ModelMessage, type ToolSet } from "ai";
import { defineTool, type PlannedCall, type Tool, type ToolInvocation, type ToolResult } from "keelson";
import { toPrompt } from "./prompt.ts";
import { toToolResult } from "./tool-output.ts";

/** Keelson's own options for a tool. They win over what its definition says. */
export type AiSdkToolOptions = Partial<
  Pick<
    Tool,
    | "description"
    | "replay"
    | "approval"
    | "approvalTimeoutMs"
    | "timeoutMs"
    | "executionMode"
    | "interruptible"
    | "external"
  >
>;

type SdkTool = ToolSet[string];

const OPTIONS = [
  "description",
  "replay",
  "approval",
  "approvalTimeoutMs",
  "timeoutMs",
  "executionMode",
  "interruptible",
  "external",
] as const;

/**
 * The AI SDK's `tool()` definitions as Keelson tools. One with no `execute` is external.
 * @param options By the tool's name.
 * @throws InvalidInput for a tool that Keelson cannot run.
 */
export function aiSdkTools<Tools extends ToolSet>(
  toolSet: Tools,
  options: { readonly [Name in keyof Tools]?: AiSdkToolOptions } = {},
): Tool[] {
  if (typeof toolSet !== "object" || toolSet === null || Array.isArray(toolSet) || "inputSchema" in toolSet)
    throw new InvalidInput("aiSdkTools needs tools by name. Write: aiSdkTools({ weather, refund })");
  const byName = new Map(Object.entries(options));
  const stray = [...byName.keys()].find((name) => !Object.hasOwn(toolSet, name));
  if (stray !== undefined) {
    const names = Object.keys(toolSet).join(", ");
    throw new InvalidInput(
      `aiSdkTools has options for ${stray}, which is not one of its tools. Use: ${names}.`,
    );
  }
  return Object.entries(toolSet).map(([name, tool]) =>
    toTool(name, tool, checkOptions(byName.get(name) ?? {}, `tool ${name}`, OPTIONS)),
  );
}

function toTool(name: string, tool: SdkTool, { external, replay, ...options }: AiSdkToolOptions): Tool {
  if (tool?.type === "provider") {
    throw new InvalidInput(
      `Tool ${name} is a provider's own (${tool.id}), and Keelson cannot store its calls. Leave it out, or write a tool whose execute uses it through generateText.`,
    );
  }
  if (!tool?.inputSchema && !tool?.execute)
    throw new InvalidInput(`Tool ${name} has neither an inputSchema nor an execute. Define it with tool().`);
  const { execute, needsApproval, strict, inputExamples, providerOptions } = tool;
  const declared: Omit<Tool, "execute"> = {
    ...options,
    name,
    description: options.description ?? describe(name, tool),
    parameters: toParameters(name, tool.inputSchema),
    portOptions: toJson({ aiSdk: { strict, inputExamples, providerOptions } } as JsonObject, `Tool ${name}`),
    approval:
      options.approval ??
      (typeof needsApproval === "function"
        ? async (input, call) => needsApproval.call(tool, input, await sdkCall(tool, call))
        : needsApproval),
  };
  if (typeof execute === "function") {
    if (external)
      throw new InvalidInput(
        `Tool ${name} has an execute function, so it is not external. Remove one of the two.`,
      );
    return { ...declared, replay: replay ?? tool.replay, execute: (input, call) => run(tool, input, call) };
  }
  const stray = Object.entries({
    execute,
    replay,
    onInputStart: tool.onInputStart,
    onInputAvailable: tool.onInputAvailable,
  }).find(([, value]) => value !== undefined);
  if (stray)
    throw new InvalidInput(
      `Tool ${name} has no execute function, so it is external and its ${stray[0]} would have no effect. Remove that. A host's onWait tells of each call.`,
    );
  if (external === false)
    throw new InvalidInput(`Tool ${name} has no execute function. Give it one, or remove external: false.`);
  return defineTool({
    ...declared,
    external: external ?? true,
    toResult: (given, call) => readOutput(tool, given, call),
  });
}

async function run(tool: SdkTool, input: unknown, call: ToolInvocation): Promise<ToolResult> {
  const given = Object.assign(await sdkCall(tool, call), { abortSignal: call.signal });
  await tool.onInputStart?.(given);
  await tool.onInputAvailable?.({ ...given, input });
  let output = await tool.execute?.(input, given);
  if (Symbol.asyncIterator in Object(output)) {
    const steps = output;
    output = undefined;
    // Each value shows progress, and the last is the result.
    for await (output of steps) {
      call.signal.throwIfAborted();
      call.update(toToolResult(output));
    }
  }
  try {
    return toToolResult(output, await tool.toModelOutput?.({ toolCallId: call.toolCallId, input, output }));
  } catch (cause) {
    // A model that took this for the tool's own failure would call it again.
    throw new Error(`The tool ran, but its output cannot be shown. ${errorMessage(cause)}`, { cause });
  }
}

/** An output from outside has passed no compiler, so it is held to the tool's `outputSchema`. */
async function readOutput(
  tool: SdkTool,
  given: unknown,
  { toolCallId, args: input }: { readonly toolCallId: string; readonly args: JsonObject },
): Promise<ToolResult> {
  const checked = await (tool.outputSchema && asSchema(tool.outputSchema).validate?.(given));
  if (checked && !checked.success)
    throw new Error(`It does not fit the tool's outputSchema. ${errorMessage(checked.error)}`);
  const output = checked ? checked.value : given;
  return toToolResult(output, await tool.toModelOutput?.({ toolCallId, input, output }));
}

function describe(name: string, { description = "", contextSchema }: SdkTool): string {
  if (typeof description === "string") return description;
  if (!contextSchema) return description({ context: undefined });
  throw new InvalidInput(
    `The description of tool ${name} depends on its context, and Keelson needs a fixed one. Write: aiSdkTools(tools, { ${name}: { description } })`,
  );
}

/** The schema as Keelson takes it. The model is shown the JSON Schema that the AI SDK would show it. */
function toParameters(name: string, given: FlexibleSchema): object {
  const { validate, jsonSchema } = asSchema(given);
  if (typeof (jsonSchema as PromiseLike<unknown>).then === "function")
    throw new InvalidInput(
      `The schema of tool ${name} is a promise. Await it before you give it to jsonSchema().`,
    );
  // The SDK checks nothing against a bare JSON Schema. Keelson does.
  if (!validate) return jsonSchema;
  const check = async (value: unknown) => {
    const result = await validate(value);
    return result.success ? { value: result.value } : { issues: [{ message: errorMessage(result.error) }] };
  };
  // A Standard Schema's own check says which field is at fault.
  const standard = "~standard" in given ? given["~standard"] : undefined;
  return {
    "~standard": {
      version: 1,
      vendor: standard?.vendor ?? "ai-sdk",
      validate: standard ? (value: unknown) => standard.validate(value) : check,
      // Made anew each time, so that a default which is a function has a new value in it.
      jsonSchema: { input: () => asSchema(given).jsonSchema },
    },
  };
}

/** What the AI SDK tells a tool of its call. */
async function sdkCall({ contextSchema }: SdkTool, call: PlannedCall) {
  const checked = await (contextSchema && asSchema(contextSchema).validate?.(call.toolContext));
  if (checked && !checked.success)
    throw new Error("The harness's toolContext does not fit this tool's contextSchema.", {
      cause: checked.error,
    });
  const context = checked ? checked.value : call.toolContext;
  let messages: ModelMessage[] | undefined;
  return {
    toolCallId: call.toolCallId,
    context,
    // Few tools look at these, and their cost grows with the conversation.
    get messages() {
      messages ??= messagesBefore(call.transcript());
      return messages;
    },
  };
}

/** The conversation since its last compaction, up to the response that made this call. */
function messagesBefore(entries: readonly Entry[]): ModelMessage[] {
  const end = entries.findLastIndex(
    (entry) => entry.type === "message" && entry.message.role === "assistant",
  );
  const response = entries[end];
  if (response?.type !== "message" || response.message.role !== "assistant") return [];
  const { api, provider, model: id } = response.message;
  const model = { api, provider, id, contextWindow: Infinity, maxTokens: 0, takesFiles: true };
  const history = new ProviderContext(model);
  for (const entry of entries.slice(0, end)) history.addEntry(entry);
  return toPrompt(history.capture()(), model) as ModelMessage[];
}
