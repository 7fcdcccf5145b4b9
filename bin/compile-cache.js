const { enableCompileCache, flushCompileCache } = process.getBuiltinModule("node:module");

/** The cache lies in the release's own folder: one in a shared /tmp would let another user supply our code. */
export function useCompileCache() {
  enableCompileCache(`${import.meta.dirname}/../node_modules/.cache/simhost`);
  // Node writes it only at a clean exit, which a service seldom has.
  setTimeout(flushCompileCache, 3000).unref();
}
