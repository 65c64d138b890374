// Retakes the manual's pictures of the inspector. Given a folder, it saves every view there instead: wide and narrow,
// light and dark.
import { join } from "node:path";
import { serve } from "@keelson/server";
import { chromium } from "playwright-core";
import { findChromium } from "../chromium.mjs";
import { openShop } from "./shop.mjs";

const session = "acme/ticket-1042";
const VIEWS = {
  inspector: { session },
  timeline: { session, view: "timeline" },
  branches: { session, view: "branches" },
  home: {},
  ...Object.fromEntries(["waiting", "runs", "spend", "quotas", "schedules"].map((view) => [view, { view }])),
};
const IN_THE_MANUAL = ["inspector"];
const WIDE = { width: 1280, height: 960 };
const NARROW = { width: 390, height: 800 };

const [folder] = process.argv.slice(2);
const shots = folder
  ? Object.keys(VIEWS).flatMap((name) =>
      [WIDE, NARROW].flatMap((viewport) =>
        ["light", "dark"].map((colorScheme) => {
          const path = join(folder, `${name}-${viewport.width}-${colorScheme}.png`);
          return { name, viewport, colorScheme, path };
        }),
      ),
    )
  : IN_THE_MANUAL.map((name) => ({ name, viewport: WIDE, path: `docs/images/${name}.png` }));

const host = await openShop();
const server = await serve({ host });
const browser = await chromium.launch({ executablePath: findChromium() });
for (const { name, viewport, colorScheme, path } of shots) {
  const page = await browser.newPage({ viewport, colorScheme });
  await page.addInitScript(() => localStorage.setItem("keelson.name", "on-call"));
  await page.goto(`${server.url}/#${new URLSearchParams({ token: server.token, ...VIEWS[name] })}`);
  // The page polls and streams, so its network is never idle.
  await page.waitForTimeout(1000);
  await page.screenshot({ path });
  await page.close();
}
await browser.close();
await server.close();
await host.close({ timeoutMs: 0 });
