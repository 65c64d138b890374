import { type Frame, type Model, type ModelCall, type Models, modelName } from "@keelson/core/internal";
import { attempt, CREDENTIAL_HEADER, failed, redactCall } from "@keelson/providers";
import { checkOptions, errorMessage, type ModelIdentity } from "@keelson/session";
import { keepingBlankThoughts } from "./blank-thoughts.ts";
import { catalogued, withPriceChecked } from "./catalogue.ts";
import { withAgeExplained } from "./frozen.ts";
import { type ApiKeys, defaultKey, givenKey, keysByProvider, missingKey, withheldValues } from "./keys.ts";
import { loadPiAi, loadStream } from "./load.ts";
import type { PiModel, PiModelCollection } from "./pi-types.ts";
import { readEvents } from "./read-events.ts";
import { callOptions, streamOptions } from "./request-options.ts";
import { forSuccessor, modelIn, providerIn } from "./successor.ts";

/** Keys and models beyond those that pi-ai finds by itself. */
export interface PiModelsOptions {
  /** Keys by provider, used before the environment's. A bare string needs `models` of a single provider. */
  readonly apiKey?: string | ApiKeys;
  /** More models, or the `Models` object of `@earendil-works/pi-ai`, which then serves its providers. */
  readonly models?: readonly PiModel[] | PiModelCollection;
}

const ASK_AGAIN = "This run has ended: then call continue(), or prompt with a new operationId.";

// Given no URL, the SDKs for these formats would send the conversation to their maker.
const NEEDS_URL = /^(?:anthropic-messages|openai-(?:completions|responses)|google-generative-ai|mistral-)/;

/**
 * The model port over pi-ai. It loads no SDK until a request or the catalogue needs one.
 * @throws InvalidInput if `apiKey` is a bare string whose provider is not certain.
 */
export function piModels(options: PiModelsOptions = {}): Models {
  const { apiKey, models = [] } = checkOptions(options, "piModels", ["apiKey", "models"]);
  const collection = "streamSimple" in models ? models : undefined;
  const listed = "streamSimple" in models ? [] : [...models];
  const keys = keysByProvider(apiKey, listed);
  const lookUp = ({ provider, modelId }: ModelIdentity) =>
    collection
      ? modelIn(collection, provider, modelId)
      : (listed.find((model) => model.provider === provider && model.id === modelId) ??
        catalogued(provider, modelId));

  return {
    find(identity, supplied) {
      const model = supplied && isPiModel(supplied) ? supplied : lookUp(identity);
      return model && withPriceChecked(model);
    },

    async load() {
      if (!collection) await loadPiAi();
    },

    async credential({ model, options }) {
      const headers = Object.entries({ ...(model as PiModel).headers, ...options.headers });
      const key = (await givenKey(keys, model.provider)) ?? defaultKey(model as PiModel);
      return JSON.stringify([key, headers.filter(([name]) => CREDENTIAL_HEADER.test(name))]);
    },

    async stream(asked, onFrame) {
      const request = keepingBlankThoughts(asked);
      const { model, systemPrompt, messages, tools } = request;
      if (!isPiModel(model) || (!model.baseUrl && NEEDS_URL.test(model.api))) {
        const name = modelName(model);
        return refuse(
          request,
          `The model ${name} is incomplete. Describe it with localModel({ baseUrl, id }).`,
        );
      }
      const context = { systemPrompt, messages, tools: tools.length > 0 ? tools : undefined };
      const given = await givenKey(keys, model.provider);
      const provider = collection && providerIn(collection, model.provider);
      if (collection && provider) {
        const sent = forSuccessor(request, provider);
        const key = given ?? (provider === model.provider ? undefined : await givenKey(keys, provider));
        const start = () =>
          collection.streamSimple(
            sent.model,
            { ...context, messages: sent.messages },
            streamOptions(request, key),
          );
        const response = await callPiAi(request, key, start, onFrame);
        const unconfigured = response.message.errorMessage?.startsWith("Provider is not configured");
        const missing = unconfigured && missingKey(model);
        return missing ? refuse(request, `${missing} ${ASK_AGAIN}`) : response;
      }
      const key = given ?? defaultKey(model);
      const missing = !key && missingKey(model);
      if (missing) return refuse(request, `${missing} ${ASK_AGAIN}`);
      const stream = await loadStream(model.api);
      const start = () => stream(model, context, streamOptions(request, key));
      return withAgeExplained(model, await callPiAi(request, key, start, onFrame));
    },

    ...(collection && deferredCalls(collection, keys)),
  };
}

function deferredCalls(collection: PiModelCollection, keys: ApiKeys): Pick<Models, "poll" | "cancel"> {
  return {
    async poll(call, onFrame) {
      const key = await givenKey(keys, call.model.provider);
      const fetchOnce = () => collection.fetchDeferred(call.model, call.handle, callOptions(call, key));
      return callPiAi(call, key, () => asEvents(fetchOnce()), onFrame);
    },

    async cancel(call) {
      const key = await givenKey(keys, call.model.provider);
      try {
        await collection.cancelDeferred(call.model, call.handle, callOptions(call, key));
      } catch (error) {
        // No `cause`: it would carry what was redacted.
        throw new Error(redactCall(call, errorMessage(error), [key ?? ""]));
      }
    },
  };
}

function callPiAi(
  call: ModelCall,
  key: string | undefined,
  start: () => AsyncIterable<object>,
  onFrame: (frame: Frame) => void,
) {
  return attempt(call, {
    start,
    read: (events) => readEvents(events, call, onFrame),
    secrets: key ? [key] : [],
    withheld: withheldValues(call.model as PiModel, key),
  });
}

async function* asEvents(message: Promise<object>): AsyncIterable<object> {
  yield { type: "done", message: await message };
}

function isPiModel(model: Model): model is PiModel {
  return "baseUrl" in model && "input" in model && "cost" in model;
}

function refuse(call: ModelCall, text: string) {
  return failed(call, { text, failure: { retryable: false } });
}
