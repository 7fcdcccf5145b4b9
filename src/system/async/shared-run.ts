/**
 * Each call of the result resolves after a run of `work` that began after that call. Runs go one at a time, and the
 * calls that arrive during one share the next.
 */
export function sharedRun(work: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  return () => {
    next ??= running.then(() => {
      next = undefined;
      return work();
    });
    running = next.catch(() => undefined);
    return next;
  };
}
