import { InvalidInput } from "./errors.ts";
import { isJsonObject, type JsonObject, toJson } from "./json.ts";

/** An actor is part of keys in the store's index. */
const MAX_ACTOR_BYTES = 256;
/** Each message and each result has a copy. */
const MAX_METADATA_BYTES = 16 * 1024;

/**
 * Add your fields to this interface, in a `declare module "keelson"` block. They are then checked wherever `metadata` is
 * given or read.
 */
// biome-ignore lint/suspicious/noEmptyInterface: applications add to it
export interface MetadataFields {}

/** What `metadata` holds: the fields that the application has declared, or else any JSON object. */
export type Metadata = keyof MetadataFields extends never ? JsonObject : Readonly<MetadataFields>;

/** Who a message, and the run that answers it, is from. It is stored, and never sent to a model. */
export interface Attribution {
  /** Names a user or a service. A message never joins a run of another actor. */
  readonly actor?: string;
  /** A little JSON for your tools and hooks. */
  readonly metadata?: Metadata;
}

/** The attribution of something that has one, without its other fields. */
export function attributionOf({ actor, metadata }: Attribution): Attribution {
  return { actor, metadata };
}

/** As `attributionOf`, for what a caller gave. @throws InvalidInput */
export function checkAttribution({ actor, metadata }: Attribution): Attribution {
  return {
    actor: actor === undefined ? actor : checkActor(actor),
    metadata: metadata === undefined ? metadata : checkMetadata(metadata),
  };
}

/** @throws InvalidInput unless `actor` is short text that every backend keeps as it is. */
export function checkActor(actor: string): string {
  if (typeof actor !== "string" || actor === "")
    throw new InvalidInput(
      'The actor is empty, or is not text. Pass an id such as "user-7", or leave it out.',
    );
  if (exceeds(actor, MAX_ACTOR_BYTES))
    throw new InvalidInput("The actor is over 256 bytes. Pass an id, and put the rest in metadata.");
  if (/[\p{Cc}\p{Cs}]/u.test(actor))
    throw new InvalidInput("The actor holds a control character or half of a character. Pass plain text.");
  return actor;
}

/** A frozen copy of `metadata`. @throws InvalidInput unless it is a small JSON object. */
export function checkMetadata(metadata: Metadata): Metadata {
  return checkSmallObject(metadata, "The metadata");
}

/** A frozen copy of what is kept beside a message. @throws InvalidInput unless it is a small JSON object. */
export function checkSmallObject(value: unknown, what: string): JsonObject {
  const copy = toJson(value, what);
  if (!isJsonObject(copy))
    throw new InvalidInput(`${what} is not an object. Pass one such as { plan: "free" }.`);
  if (exceeds(JSON.stringify(copy), MAX_METADATA_BYTES))
    throw new InvalidInput(`${what} is over 16 KiB. Store it elsewhere, and pass its id.`);
  return copy;
}

function exceeds(text: string, maxBytes: number): boolean {
  return text.length > maxBytes || new TextEncoder().encode(text).length > maxBytes;
}
