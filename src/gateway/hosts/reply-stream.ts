import type { ClientHttp2Stream } from "node:http2";
import { Duplex } from "node:stream";

/**
 * A host's reply as an ordinary stream. Node's own counts as closed once all of it has arrived, so `pipeline` and
 * `for await` would call a short reply premature. It also ends cleanly when it is cancelled halfway.
 */
export class ReplyStream extends Duplex {
  readonly #stream: ClientHttp2Stream;
  #isWhole = false;

  constructor(stream: ClientHttp2Stream, { writable }: { writable: boolean }) {
    // Node takes `writable`, though its types leave it out.
    super({ writable } as object);
    this.#stream = stream;
    // Its reader may come later, and then finds the error.
    this.on("error", () => undefined);
    stream.on("data", (chunk) => this.push(chunk) || stream.pause());
    stream.on("end", () => {
      this.#isWhole = !stream.rstCode;
      if (this.#isWhole) this.push(null);
    });
    stream.on("close", () => this.#isWhole || this.destroy(new Error("The host's reply was cut short.")));
  }

  override _read(): void {
    this.#stream.resume();
  }

  override _write(chunk: Buffer, _encoding: string, done: (error?: Error | null) => void): void {
    this.#stream.write(chunk, done);
  }

  override _final(done: () => void): void {
    this.#stream.end();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    // What was written last may still be on its way.
    const isDone = this.#isWhole && this.#stream.writableEnded;
    if (!isDone) this.#stream.destroy(new Error("The reader went away."));
    done(error);
  }
}
