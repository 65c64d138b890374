// The validator reads every pattern with the Unicode flag. That flag refuses much that people write and that every
// other engine takes, such as `\-` or `[\w-.]`. Such a pattern is respelt, so `\p{L}` beside `\_` keeps its meaning too.

const ESCAPE = String.raw`\\(?:[pPu]\{[\w=]+\}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|c[a-zA-Z]|k<\w+>|0[0-7]{0,2}|[^])`;
const OUTSIDE = new RegExp(String.raw`${ESCAPE}|\[(?:\\[^]|[^\]\\])*\]|\{\d+(?:,\d*)?\}|[{}\]]`, "gu");
const INSIDE = new RegExp(`${ESCAPE}|[^]`, "gu");
const CLASS_ESCAPE = /^\\(?:[dDsSwW]|[pP]\{)/;
/** The anchors of Python, Ruby and Go. JavaScript would take them for letters, and match nothing that was meant. */
const ANCHORS: Readonly<Record<string, string>> = { "\\A": "^", "\\Z": "$", "\\z": "$" };

/**
 * A pattern of the same meaning that is valid with the Unicode flag.
 * @throws Error if JavaScript cannot read it either way.
 */
export function unicodePattern(pattern: string): string {
  if (isValid(pattern)) return pattern;
  const respelt = pattern.replace(OUTSIDE, (token) => {
    if (token.startsWith("[")) return respellClass(token);
    if (token.length === 1) return `\\${token}`;
    return token.startsWith("{") || /^\\(?:[1-9B]|k<)/.test(token)
      ? token
      : (ANCHORS[token] ?? respell(token));
  });
  if (isValid(respelt)) return respelt;
  throw new Error(`the pattern ${pattern} is not a regular expression of JavaScript's; rewrite or remove it`);
}

function respellClass(source: string): string {
  const tokens = source.slice(1, -1).match(INSIDE) ?? [];
  // A range cannot begin or end at `\w` or the like, so a hyphen there is itself.
  const isHyphen = (at: number) =>
    tokens[at] === "-" && [tokens[at - 1], tokens[at + 1]].some((side) => CLASS_ESCAPE.test(side ?? ""));
  return `[${tokens.map((token, at) => (isHyphen(at) ? "\\-" : respell(token))).join("")}]`;
}

/** An octal escape, or one that means nothing, as the character that it stands for. */
function respell(token: string): string {
  if (!token.startsWith("\\") || (token !== "\\-" && isValid(`[${token}]`))) return token;
  const rest = token.slice(1);
  const code = /^[0-7]+$/.test(rest) ? Number.parseInt(rest, 8) : rest.codePointAt(0);
  return /^\D\{/.test(rest) ? token : `\\u{${code?.toString(16)}}`;
}

function isValid(pattern: string): boolean {
  try {
    return Boolean(new RegExp(pattern, "u"));
  } catch {
    return false;
  }
}
