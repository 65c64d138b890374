// Bundles the inspector into dist. It fails if anything in the bundle imports a Node module.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: ["main.tsx", "style.css", "index.html", "icon.svg"],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "../dist/inspector",
  platform: "browser",
  format: "esm",
  target: "es2023",
  bundle: true,
  minify: true,
});
