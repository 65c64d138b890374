// Controls start terminal escapes, and directional overrides reorder what a person reads before approving it.
const UNSAFE = /(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

// Arguments are shown as JSON, where nothing may hide.
const INVISIBLE = /[\p{Cc}\p{Cf}\u2028\u2029]/gu;

function spell(character: string): string {
  return character.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Text that a terminal can only display. Controls are spelled out one by one, not matched as sequences, so the
 * result is the same wherever a stream was cut. Carriage returns are dropped.
 */
export function safeText(text: string): string {
  return text.replaceAll("\r", "").replace(UNSAFE, spell);
}

/** As `safeText`, on one line, and cut to `maxLength` characters with an ellipsis. */
export function oneLine(text: string, maxLength = Number.POSITIVE_INFINITY): string {
  const lines = text.split(/[\t\n\r\u2028\u2029]/).map((part) => part.trim());
  const line = lines.filter(Boolean).join(" ");
  return safeText(line.length > maxLength ? `${line.slice(0, maxLength - 1).toWellFormed()}…` : line);
}

/** JSON on one line that is safe in a terminal, and parses to the same value. */
export function safeJson(value: unknown): string {
  return JSON.stringify(value).replace(INVISIBLE, spell);
}

/** Masks the passwords of URLs, since what is printed ends up in logs. */
export function hidePassword(text: string): string {
  return text
    .replace(/(\/\/[^\s/:]*:)[^\s/]+@/g, "$1PASSWORD@")
    .replace(/([?&]password=)[^&\s]+/g, "$1PASSWORD");
}
