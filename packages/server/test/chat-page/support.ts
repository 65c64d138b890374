import { join } from "node:path";
import { build } from "esbuild";
import { expect, vi } from "vitest";

let bundling: Promise<string> | undefined;

/** For the browser, so this fails if an entry reaches a module of Node's. */
async function bundle() {
  const entryPoints = [join(import.meta.dirname, "page.jsx")];
  const { outputFiles } = await build({ entryPoints, bundle: true, write: false, jsx: "automatic" });
  return outputFiles[0].text;
}

/** Shows a chat of a server in a tab. */
export async function showChat(page, { url, token }, id = "chat/1") {
  bundling ??= bundle();
  const script = await bundling;
  await page.route("**/page.js", (route) => route.fulfill({ contentType: "text/javascript", body: script }));
  await page.route("**/page?*", (route) =>
    route.fulfill({ contentType: "text/html", body: '<main></main><script src="/page.js"></script>' }),
  );
  await page.goto(`${url}/page?${new URLSearchParams({ id, token })}`);
  const look = async () => [
    await page.locator("output").textContent(),
    ...(await page.locator("li").allTextContents()),
  ];
  return {
    /** Waits until the page has this status and these messages. */
    shows: (...lines) => vi.waitFor(async () => expect(await look()).toEqual(lines), 30_000),
    click: (name) => page.getByRole("button", { name }).click(),
    async say(text) {
      await page.getByLabel("Message").fill(text);
      await page.keyboard.press("Enter");
    },
  };
}
