import { createHash } from "node:crypto";
import { REDACTED } from "@keelson/core/internal";
import { isJsonObject, type MessageBody } from "@keelson/session";

/** A hash of JSON data, whatever the order of its fields. It is stored, so it is part of the format. */
export function fingerprint(data: object): string {
  const sorted = (_key: string, value: unknown) =>
    isJsonObject(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return createHash("sha256").update(JSON.stringify(data, sorted)).digest("base64url");
}

/** The fingerprint of who says what. A redelivery has another timestamp, and may have other metadata or its text in a block. */
export function messageFingerprint({ message, actor }: Pick<MessageBody, "message" | "actor">): string {
  const { role, content } = message;
  const said = [role, typeof content === "string" ? [{ type: "text", text: content }] : content];
  return fingerprint(actor === undefined ? said : [...said, actor]);
}

/** Whether a call repeats the one whose fingerprint was stored. After a redaction nothing can tell, so it does. */
export function repeats(stored: string | undefined, given: string): boolean {
  return stored === given || stored === REDACTED;
}
