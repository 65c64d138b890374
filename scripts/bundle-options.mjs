import { readFileSync } from "node:fs";
import { join } from "node:path";

/** A package's entry points, as paths in `src` and `dist` with no ending. */
export function entriesOf(root) {
  const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  return Object.values(exports).map((entry) => entry.default.slice("./dist/".length, -".js".length));
}

/** How esbuild bundles the package in `root`, one file for each entry point. */
export const bundleOptions = (root) => ({
  entryPoints: entriesOf(root).map((entry) => join(root, "src", `${entry}.ts`)),
  outbase: join(root, "src"),
  bundle: true,
  packages: "external",
  // Entry points that share a module must share its state too.
  splitting: true,
  format: "esm",
  platform: "neutral",
  target: "node20",
  logLevel: "warning",
});
