// Types only. Tools of any context share one list, so a list's type cannot say what its tools need. These types read
// that from each tool where an agent is handed over, and make `toolContext` a required option if any needs one.
import type { Context } from "@keelson/session";
import type { Tool, ToolInvocation } from "../tool.ts";
import type { RunRef } from "./run-ref.ts";

/** A tool context, or a function that gives it. */
export type ToolContextSource<ToolContext> =
  ToolContext | ((run: RunRef, context: Context) => ToolContext | Promise<ToolContext>);

/** A list of tools. As the bound of a type parameter, `[]` has the compiler keep the type of each. */
export type ToolList<ToolContext = unknown> = readonly Tool<unknown, ToolContext>[] | [];

type Needing<Each> = Each extends { execute(args: never, call: ToolInvocation<infer Needed>): unknown }
  ? (given: Needed) => void
  : never;

/** The context that serves all of some tools. */
export type NeededBy<Tools extends ToolList> =
  Needing<Tools[number]> extends (given: infer All) => void ? All : never;

/** Makes `toolContext` required, unless `undefined` will do. As a conditional type, it would let no context stand for another. */
export type Supplying<ToolContext> = {
  readonly [Name in "toolContext" as undefined extends ToolContext
    ? never
    : Name]: ToolContextSource<ToolContext>;
};

/** Holds an agent's `toolContext` to what its `tools` need. */
export type Serving<Tools extends ToolList> = { readonly tools?: Tools } & Supplying<NeededBy<Tools>>;
