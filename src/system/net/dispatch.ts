import { Readable } from "node:stream";
import type { Dispatcher } from "undici";

/** The pieces of a body that came whole with its head, or else a stream. Either is read with `for await`. */
export type Body = Buffer[] | Readable;
export type Reply = { statusCode: number; headers: Record<string, string | string[] | undefined>; body: Body };

export function streamOf(body: Body): Readable {
  return Array.isArray(body) ? Readable.from(body, { objectMode: false }) : body;
}

/** For a body that nobody will read. */
export function discard(body: Body): void {
  if (!Array.isArray(body)) body.destroy();
}

function streamFrom(pieces: Buffer[], controller: Dispatcher.DispatchController): Readable {
  const stream = new Readable({ read: (): void => controller.resume() });
  for (const piece of pieces) stream.push(piece);
  // It may fail before its reader comes, who then finds it destroyed.
  return stream.on("error", () => undefined).on("close", () => controller.abort(new Error("The reader has gone")));
}

/** As undici's `request`, which makes a stream of every reply. For a short reply, that stream is much of the cost. */
export function dispatch(to: Dispatcher, request: Dispatcher.DispatchOptions, signal: AbortSignal): Promise<Reply> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const pieces: Buffer[] = [];
    let [running, stream, isOver]: [Dispatcher.DispatchController?, Readable?, boolean?] = [];
    const abort = (): void => (running ? running.abort(signal.reason) : reject(signal.reason));
    const end = (): void => {
      isOver = true;
      signal.removeEventListener("abort", abort);
    };
    signal.addEventListener("abort", abort);
    to.dispatch(request, {
      onRequestStart(controller): void {
        running = controller;
        if (signal.aborted) abort();
      },
      onResponseStart(controller, statusCode, headers): void {
        if (statusCode < 200) return;
        // By then undici has passed on all that came with the head.
        queueMicrotask(() => {
          if (!isOver) stream = streamFrom(pieces.splice(0), controller);
          resolve({ statusCode, headers, body: stream ?? pieces });
        });
      },
      onResponseData(controller, piece): void {
        if (!stream) pieces.push(piece);
        else if (!stream.push(piece)) controller.pause();
      },
      onResponseEnd(): void {
        end();
        stream?.push(null);
      },
      onResponseError(_controller, error): void {
        end();
        stream?.destroy(error);
        reject(error);
      },
    });
  });
}
