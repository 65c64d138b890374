import { scriptedModels } from "@keelson/runtime/testing";
import { world } from "../support.ts";

export const MODEL = scriptedModels([]).defaultModel;

export const NEWER_MODELS =
  "Models newer than the built-in catalogue need @earendil-works/pi-ai 1.x, or the AI SDK with @keelson/ai-sdk, on Node 22.19 or later.";

export const harnessWith = async (options) => (await world().open([], options)).harness;

/** The error that a call throws, rejects with or gives as its result, as "name: message". */
export async function refusalOf(call) {
  const { error } = (await (async () => call())().catch((error) => ({ error }))) ?? {};
  return error && `${error.name}: ${error.message}`;
}
