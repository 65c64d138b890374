// A call is sent a second time only when the server has turned the first away before any tool saw it: its session had
// lapsed, or its headers were out of date. Where there is no session, a 404 has no such meaning. A server may answer
// with a task. Its id is kept as a memo, so a replay follows the same task and starts no other.
import { setTimeout as sleep } from "node:timers/promises";
import {
  type CallToolResult,
  type Tool as McpTool,
  type Progress,
  ProtocolError,
  SdkHttpError,
  specTypeSchemas,
} from "@modelcontextprotocol/client";
import { Closed, type JsonObject, type ToolInvocation, type ToolResult } from "keelson";
import type { Connection } from "./connection.ts";
import { explain, HEADER_MISMATCH, hasLapsed, needsInput, serverFailed, unfinished } from "./failures.ts";
import type { Link } from "./link.ts";
import { toToolResult } from "./results.ts";

/** The SDK gives up after a minute by default. Here a tool's own `timeoutMs` decides. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;
const DEFAULT_POLL_MS = 1000;
const MIN_POLL_MS = 20;
const MAX_FAILED_POLLS = 5;
const TASK_MEMO = "mcp.task";

/** One call of an MCP tool. */
export class McpCall {
  readonly #connection: Connection;
  readonly #call: ToolInvocation;
  readonly #isReplayable: boolean;
  #info: McpTool;
  #hasStarted = false;
  #hasSession = false;

  constructor(connection: Connection, info: McpTool, call: ToolInvocation, isReplayable: boolean) {
    this.#connection = connection;
    this.#info = info;
    this.#call = call;
    this.#isReplayable = isReplayable;
  }

  async run(args: JsonObject): Promise<ToolResult> {
    const describe = (error: unknown) => this.#connection.describe(error);
    try {
      const earlier = this.#isReplayable ? await this.#call.getMemo<string>(TASK_MEMO) : undefined;
      const answer = earlier ?? (await this.#send(args).catch((error) => this.#sendAgain(args, error)));
      const result = typeof answer === "string" ? await this.#follow(answer) : answer;
      const { takesFiles } = this.#call;
      return toToolResult(result, { outputSchema: this.#info.outputSchema, takesFiles, redact: describe });
    } catch (error) {
      const content = error instanceof TaskEnded ? error.message : explain(error, this.#hasStarted, describe);
      return { content, isError: true };
    }
  }

  /** Gives the result, or the id of a task. */
  #send(args: JsonObject): Promise<CallToolResult | string> {
    const { invocationId, signal } = this.#call;
    // The SDK would throw a result away for missing its schema.
    const { outputSchema: _checkedLater, ...toolDefinition } = this.#info;
    const params = {
      name: toolDefinition.name,
      arguments: args,
      _meta: { "keelson/invocationId": invocationId },
    };
    const onprogress = ({ progress, total, message }: Progress) => {
      this.#hasStarted = true;
      this.#call.update({
        content: message ?? [progress, total].filter((n) => n !== undefined).join("/"),
        details: { progress, total },
      });
    };
    const options = { signal, timeout: NO_TIMEOUT_MS, onprogress };
    return this.#use(async (link) => {
      this.#hasSession = link.client.transport?.sessionId !== undefined;
      if (!isCurrent(link) && toolDefinition.execution?.taskSupport === "required") {
        const request = { method: "tools/call", params: { ...params, task: {} } };
        return (await link.client.request(request, specTypeSchemas.CreateTaskResult, options)).task.taskId;
      }
      // With the definition in hand, the SDK never sends a call a second time.
      const answer = await link.tasks.callTool(params, { ...options, toolDefinition });
      return answer.kind === "task" ? answer.task.taskId : answer.result;
    });
  }

  async #sendAgain(args: JsonObject, error: unknown): Promise<CallToolResult | string> {
    const hasOldHeaders = error instanceof ProtocolError && error.code === HEADER_MISMATCH;
    if (this.#hasStarted || !(hasOldHeaders || (this.#hasSession && hasLapsed(error)))) throw error;
    if (hasOldHeaders) {
      const { signal } = this.#call;
      const listed = await this.#use(({ client }) =>
        client.listTools(undefined, { cacheMode: "refresh", signal }),
      ).catch(() => Promise.reject(error));
      this.#info = listed.tools.find(({ name }) => name === this.#info.name) ?? this.#info;
    }
    return this.#send(args);
  }

  async #follow(taskId: string): Promise<CallToolResult> {
    const { signal } = this.#call;
    this.#hasStarted = true;
    try {
      if (this.#isReplayable) await this.#call.setMemo(TASK_MEMO, taskId);
      for (let failures = 0, waitMs = DEFAULT_POLL_MS; ; await sleep(waitMs, undefined, { signal })) {
        try {
          const answer = await this.#use((link) => this.#poll(link, taskId));
          if (typeof answer !== "number") return answer;
          waitMs = Math.min(Math.max(answer, MIN_POLL_MS), NO_TIMEOUT_MS);
          failures = 0;
        } catch (error) {
          const isFinal = [TaskEnded, ProtocolError, Closed].some((kind) => error instanceof kind);
          if (isFinal || ++failures === MAX_FAILED_POLLS) throw error;
        }
      }
    } catch (error) {
      // Only the replay in the next process has any more use for the task.
      if (!(this.#isReplayable && signal.reason instanceof Closed)) await this.#cancel(taskId);
      throw error;
    }
  }

  /** Gives a task's result, or how long to wait for it. */
  async #poll(link: Link, taskId: string): Promise<CallToolResult | number> {
    const { signal } = this.#call;
    // In the protocol of 2025, this request is answered when the task ends.
    if (!isCurrent(link)) {
      const request = { method: "tasks/result", params: { taskId } };
      return link.client.request(request, specTypeSchemas.CallToolResult, { signal, timeout: NO_TIMEOUT_MS });
    }
    const task = await link.tasks.get(taskId, { signal });
    switch (task.status) {
      case "working":
        if (task.statusMessage) this.#call.update(task.statusMessage);
        return task.pollIntervalMs ?? DEFAULT_POLL_MS;
      case "completed":
        // The SDK has checked its shape.
        return { content: [], ...task.result } as CallToolResult;
      case "failed":
        throw new TaskEnded(serverFailed(this.#connection.describe(task.error.message)));
      case "cancelled":
        throw new TaskEnded(unfinished("the MCP server cancelled its task"));
      case "input_required":
        throw new TaskEnded(needsInput(this.#connection.describe(JSON.stringify(task.inputRequests))));
    }
  }

  /** The task may have ended already, and the server may be gone. */
  async #cancel(taskId: string): Promise<void> {
    const request = { method: "tasks/cancel", params: { taskId } };
    await this.#use(({ client }) => client.request(request, specTypeSchemas.Result, { timeout: 1000 })).catch(
      () => {},
    );
  }

  #use<T>(work: (link: Link) => Promise<T>): Promise<T> {
    return this.#connection.use((link) =>
      work(link).catch((error: unknown) => {
        if (error instanceof SdkHttpError && (error.status === 404 || error.status === 400))
          this.#connection.retire(link);
        throw error;
      }),
    );
  }
}

/** A task that gives no result. Its message is for the model. */
class TaskEnded extends Error {}

function isCurrent({ client }: Link): boolean {
  return client.getProtocolEra() === "modern";
}
