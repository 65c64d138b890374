import { checkOptions, InvalidInput, oneOf } from "@keelson/session";
import { cannotExecute, type Tool } from "../tool.ts";
import { atLeast } from "./policies.ts";

const TOOL_OPTIONS = [
  "name",
  "description",
  "parameters",
  "replay",
  "approval",
  "approvalTimeoutMs",
  "timeoutMs",
  "interruptible",
  "executionMode",
  "profile",
  "companions",
  "portOptions",
  "external",
  "toResult",
  "execute",
] as const;

/** @throws InvalidInput if a tool's fields, other than its name and schema, make no sense. */
export function checkTool(tool: Tool): void {
  const { name, external, execute, replay, profile, toResult } = tool;
  oneOf<unknown>(`${name}.external`, external, [false, true, "client"]);
  const toRun = { execute: execute === cannotExecute ? undefined : execute, replay, profile };
  const stray = external && Object.entries(toRun).find(([, value]) => value !== undefined)?.[0];
  if (stray)
    throw new InvalidInput(
      `Tool ${name} is external, so Keelson does not run it and it takes no ${stray}. Remove one of the two.`,
    );
  // An instance of a class may have fields of its own.
  if (tool.constructor === Object) checkOptions(tool, `tool ${name}`, TOOL_OPTIONS);
  if (!external && typeof toRun.execute !== "function")
    throw new InvalidInput(
      `Tool ${name} needs an execute function, or external: true if resolve gives its results.`,
    );
  if (
    external
      ? toResult !== undefined && typeof toResult !== "function"
      : toResult && tool.constructor === Object
  )
    throw new InvalidInput(
      `${name}.toResult must be a function of an external tool. Mend it, or leave it out.`,
    );
  if (typeof tool.approval !== "function") oneOf(`${name}.approval`, tool.approval, [false, true]);
  oneOf(`${name}.replay`, replay, ["never", "safe"]);
  oneOf(`${name}.interruptible`, tool.interruptible, [false, true]);
  oneOf(`${name}.executionMode`, tool.executionMode, ["parallel", "sequential"]);
  atLeast(`${name}.timeoutMs`, tool.timeoutMs ?? 0, 0);
  atLeast(`${name}.approvalTimeoutMs`, tool.approvalTimeoutMs ?? 0, 0);
}
