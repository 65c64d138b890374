import { readFile } from "node:fs/promises";

const FILES = [
  { path: "/", file: "index.html", type: "text/html" },
  { path: "/main.js", file: "main.js", type: "text/javascript" },
  { path: "/style.css", file: "style.css", type: "text/css" },
  { path: "/icon.svg", file: "icon.svg", type: "image/svg+xml" },
];

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  "img-src 'self' data:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With no policy allowed, the browser itself refuses to turn any string into markup.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

const HEADERS = {
  "content-security-policy": POLICY,
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-cache",
};

/** Reads the prebuilt inspector, and gives the response for each of its paths. */
export async function loadInspector(): Promise<(path: string) => Response | undefined> {
  const files = await Promise.all(
    FILES.map(async ({ path, file, type }) => ({
      path,
      body: await readFile(new URL(`inspector/${file}`, import.meta.url), "utf8"),
      headers: { ...HEADERS, "content-type": `${type}; charset=utf-8` },
    })),
  );
  return (path) => {
    const file = files.find((candidate) => candidate.path === path);
    return file && new Response(file.body, { headers: file.headers });
  };
}
