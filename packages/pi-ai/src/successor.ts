// What differs when `@earendil-works/pi-ai` serves a model.
import type { ModelCost, ModelRequest } from "@keelson/core";
import type { Message } from "@keelson/session";
import type { PiModel, PiModelCollection } from "./pi-types.ts";

/** Providers that have a new name in the successor. Stored sessions keep the old one. */
const RENAMED = new Map([["azure-openai-responses", "azure"]]);

/** The name by which the collection knows a provider, if it has it. */
export function providerIn(collection: PiModelCollection, provider: string): string | undefined {
  return [provider, RENAMED.get(provider)].find((name) => name && collection.getProvider(name));
}

/** The collection's model, under the provider's name that was asked for. */
export function modelIn(collection: PiModelCollection, provider: string, id: string): PiModel | undefined {
  const model = collection.getModel(providerIn(collection, provider) ?? provider, id);
  return model && model.provider !== provider ? { ...model, provider } : model;
}

/** The request's model and history as the collection needs them, where it knows their provider as `provider`. */
export function forSuccessor({ model, messages }: ModelRequest, provider: string) {
  const rename = (message: Message) =>
    message.role === "assistant" && message.provider === model.provider ? { ...message, provider } : message;
  return {
    // The runtime has fitted the output limit to the window. Told the window, the successor would cut the limit again,
    // and to one token in the last 4,096 of it.
    model: { ...model, provider, contextWindow: 0 },
    messages: provider === model.provider ? messages : messages.map(rename),
  };
}

/** The prices of the model that answered, if Anthropic passed the request on to another. */
export function substituteCost(
  { compat }: PiModel,
  responseModel: string | undefined,
): ModelCost | undefined {
  const { allowedFallbackModels } = (compat ?? {}) as {
    allowedFallbackModels?: { model: string; cost?: ModelCost }[];
  };
  return allowedFallbackModels?.find(({ model }) => model === responseModel)?.cost;
}
