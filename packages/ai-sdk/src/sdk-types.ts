// The types of the providers' interface, as `ai` has them. Its own dependency on their package may be out of our reach.
import type { wrapLanguageModel } from "ai";

export type SdkModel = ReturnType<typeof wrapLanguageModel>;
export type CallOptions = Parameters<SdkModel["doStream"]>[0];
export type Started = Awaited<ReturnType<SdkModel["doStream"]>>;
export type StreamPart = Started["stream"] extends ReadableStream<infer Part> ? Part : never;
export type PromptMessage = CallOptions["prompt"][number];
export type ProviderOptions = NonNullable<CallOptions["providerOptions"]>;
