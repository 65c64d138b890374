import { createHash } from "node:crypto";
import { isJsonObject, type Message } from "@keelson/session";

/** A hash of JSON data, whatever the order of its fields. It is stored, so it is part of the format. */
export function fingerprint(data: object): string {
  const sorted = (_key: string, value: unknown) =>
    isJsonObject(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return createHash("sha256").update(JSON.stringify(data, sorted)).digest("base64url");
}

/** The fingerprint of what a message says. A redelivery has another timestamp, and may give its text in a block. */
export function messageFingerprint({ role, content }: Message): string {
  return fingerprint([role, typeof content === "string" ? [{ type: "text", text: content }] : content]);
}
