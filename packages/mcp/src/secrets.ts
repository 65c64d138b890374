import type { McpTransport } from "./connection.ts";

const SECRET_FLAG = /^--?[\w-]*(?:key|token|secret|password|auth|header)[\w-]*$/i;

/** What may be a credential, as it was given and as it is sent. Longest first, since one may hold another. */
export function secretsOf(options: McpTransport): string[] {
  const values =
    "url" in options
      ? [...Object.values(options.headers ?? {}), ...inUrl(new URL(options.url))]
      : [...Object.values(options.env ?? {}), ...inArguments(options.args ?? [])];
  return values
    .flatMap((secret = "") => [secret, ...secret.split(" ").slice(1)])
    .filter((secret) => secret.length >= 8)
    .sort((a, b) => b.length - a.length);
}

function inUrl({ href, password, pathname, search, searchParams }: URL): string[] {
  const encoded = search.split("&").map((pair) => pair.slice(pair.indexOf("=") + 1));
  return [href, password, ...pathname.split("/"), ...searchParams.values(), ...encoded];
}

/** Other arguments, such as paths, are what makes a server's errors useful. */
function inArguments(args: readonly string[]): string[] {
  const words = args.flatMap((word) => /^(-[\w-]+)=(.*)$/s.exec(word)?.slice(1) ?? word);
  return words.flatMap((word, at) => {
    if (SECRET_FLAG.test(words[at - 1] ?? "")) return word;
    return URL.canParse(word) && new URL(word).host ? [word, ...inUrl(new URL(word))] : [];
  });
}
