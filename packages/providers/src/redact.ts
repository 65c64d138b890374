const MAX_CHARS = 2000;

/** Error text that is fit to store and print: one bounded line with no URL and none of `secrets`. */
export function redact(text: string, secrets: readonly string[]): string {
  // A server may echo a header's token without its scheme, or inside JSON or a query.
  const forms = secrets
    .flatMap((secret) => [secret.trim(), secret.trim().replace(/^(?:Bearer|Basic) +/i, "")])
    .flatMap((secret) => [
      secret,
      JSON.stringify(secret).slice(1, -1),
      encodeURIComponent(secret.toWellFormed()),
    ])
    .filter(Boolean)
    .sort((a, b) => b.length - a.length)
    .map((secret) => {
      const literal = secret.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
      // A value as short as "1" is also a part of innocent words and numbers.
      return secret.length < 8 ? `(?<!\\w)${literal}(?!\\w)` : literal;
    });
  const hidden = new RegExp([String.raw`(?:https?|wss?):\\?/\\?/[^\s"'<>]+`, ...forms].join("|"), "g");
  const line = text
    // A key with a line break in it is quoted by `Headers`, before any request could show it.
    .replace(/(?<=Headers\.\w+: )".*"(?= is an invalid header value)/s, "[redacted]")
    .replace(hidden, "[redacted]")
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  return line.length > MAX_CHARS ? `${line.slice(0, MAX_CHARS).toWellFormed()}…` : line;
}
