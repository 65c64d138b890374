// Bundles the package in the current directory, one file for each entry point. Node takes a third of a millisecond to
// load a module, so the packages that `import "keelson"` loads ship bundled. `tsc` checks them and writes their types.
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

const { exports } = JSON.parse(readFileSync("package.json", "utf8"));
// Chunks are named for their content, so those of an earlier build would pile up.
for (const file of readdirSync("dist", { recursive: true })) if (file.endsWith(".js")) rmSync(`dist/${file}`);
await build({
  entryPoints: Object.values(exports).map((entry) =>
    entry.default.replace("./dist/", "src/").replace(/\.js$/, ".ts"),
  ),
  outbase: "src",
  outdir: "dist",
  bundle: true,
  packages: "external",
  // Entry points that share a module must share its state too.
  splitting: true,
  format: "esm",
  platform: "neutral",
  target: "node20",
  logLevel: "warning",
});
