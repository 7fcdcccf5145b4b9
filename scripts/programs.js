// Bundles each program that runs as a process, because resolving hundreds of modules would be most of its start-up.
import { accessSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

const root = join(import.meta.dirname, "..");

/** An update starts one release's programs from another's, so these names never change. */
const PROGRAMS = {
  cli: "src/cli/main.ts",
  supervisor: "src/supervisor/main.ts",
  allocator: "src/allocator/main.ts",
  daemon: "src/daemon/main.ts",
  frontend: "src/frontend/main.ts",
  gateway: "src/gateway/main.ts",
  keeper: "src/supervisor/keeper-main.ts",
  preflight: "src/preflight/main.ts",
  diagnose: "src/allocator/diagnose-main.ts",
  device: "src/device/main.ts",
  "web-engine": "src/agent-device/web-engine/main.ts",
};

function replacing(replacements) {
  return {
    name: "replacing",
    setup(bundler) {
      bundler.onResolve({ filter: /\.ts$/ }, ({ path, resolveDir }) => {
        const replaced = Object.keys(replacements).find((source) => join(root, source) === join(resolveDir, path));
        return replaced && { path: replacements[replaced] };
      });
    },
  };
}

/** `replacements` maps a source file, such as `src/drivers/local-drivers.ts`, to a file to bundle in its place. */
export async function bundlePrograms(outdir, replacements = {}) {
  for (const source of Object.keys(replacements)) accessSync(join(root, source));
  rmSync(outdir, { recursive: true, force: true });
  await build({
    absWorkingDir: root,
    // bin/proxy-preload.cjs loads the last of these.
    entryPoints: { ...PROGRAMS, proxy: "src/system/net/proxy.ts" },
    entryNames: "[name].bundle",
    outdir,
    bundle: true,
    splitting: true,
    // Node keeps each program's text in memory. Names stay, for stack traces.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 500,
    // One accented name in a licence would make that text twice the size.
    legalComments: "linked",
    format: "esm",
    platform: "node",
    target: "node24",
    // This package's default entry is a UMD module, which cannot be bundled.
    alias: { "jsonc-parser": "jsonc-parser/lib/esm/main.js" },
    // `ws` uses these native addons if they happen to be installed. An engine must get its own package's errors.
    external: ["bufferutil", "utf-8-validate", "agent-device"],
    // Some of the packages are CommonJS.
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
    plugins: [replacing(replacements)],
    logLevel: "warning",
  });

  // The compile cache serves only modules that are loaded after it is switched on.
  for (const name of Object.keys(PROGRAMS)) {
    const lines = ['import { useCompileCache } from "../../bin/compile-cache.js";', "useCompileCache();"];
    writeFileSync(join(outdir, `${name}.js`), `${lines.join("\n")}\nawait import("./${name}.bundle.js");\n`);
  }

  await build({
    absWorkingDir: root,
    entryPoints: ["console/main.tsx", "console/console.css", "console/index.html"].map((file) => ({
      in: file,
      out: "console",
    })),
    outdir,
    bundle: true,
    minify: true,
    format: "esm",
    loader: { ".html": "copy" },
    logLevel: "warning",
  });
}
