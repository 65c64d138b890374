// No public declaration may import this file: its types bring in those of every provider's SDK.
import type { StreamSimple } from "./pi-types.ts";

type PiAi = typeof import("@mariozechner/pi-ai");

let loaded: PiAi | undefined;

/** Loads pi-ai's main module, which takes a good part of a second. */
export async function loadPiAi(): Promise<PiAi> {
  loaded ??= await import("@mariozechner/pi-ai");
  return loaded;
}

/** pi-ai's main module, if it is loaded. */
export function loadedPiAi(): PiAi | undefined {
  return loaded;
}

// The common formats have modules of their own, which load faster and queue each event once, not twice.
async function importStream(api: string): Promise<unknown> {
  switch (api) {
    case "anthropic-messages":
      return (await import("@mariozechner/pi-ai/anthropic")).streamSimpleAnthropic;
    case "openai-completions":
      return (await import("@mariozechner/pi-ai/openai-completions")).streamSimpleOpenAICompletions;
    case "openai-responses":
      return (await import("@mariozechner/pi-ai/openai-responses")).streamSimpleOpenAIResponses;
    default:
      return (await loadPiAi()).streamSimple;
  }
}

const streams = new Map<string, StreamSimple>();

/** pi-ai's streaming function for a wire format. */
export async function loadStream(api: string): Promise<StreamSimple> {
  const stream = streams.get(api) ?? ((await importStream(api)) as StreamSimple);
  streams.set(api, stream);
  return stream;
}
