// Bundles the package in the current directory, one file for each entry point. Node takes a third of a millisecond to
// load a module, so the packages that `import "keelson"` loads ship bundled. `tsc` checks them and writes their types.
import { readdirSync, rmSync } from "node:fs";
import { build } from "esbuild";
import { bundleOptions } from "./bundle-options.mjs";

// Chunks are named for their content, so those of an earlier build would pile up.
for (const file of readdirSync("dist", { recursive: true })) if (file.endsWith(".js")) rmSync(`dist/${file}`);
await build({ ...bundleOptions("."), outdir: "dist" });
