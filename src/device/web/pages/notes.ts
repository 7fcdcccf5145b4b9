import { rmSync, writeFileSync } from "node:fs";

/** A page can chatter without end, so only the newest are kept. docs/web.md states this. */
const MAX_NOTES = 10;

/** What goes to the user with the next reply. `noNewsFile` exists only while there is nothing to tell. */
export class Notes {
  readonly #noNewsFile: string;
  readonly #texts: string[] = [];
  #isMarked = false;

  constructor(noNewsFile: string) {
    this.#noNewsFile = noNewsFile;
    this.#mark();
  }

  /** The file is gone before the step that caused the note can answer. */
  add(text: string): void {
    if (!this.#texts.includes(text) && this.#texts.push(text) > MAX_NOTES) this.#texts.shift();
    if (this.#isMarked) rmSync(this.#noNewsFile, { force: true });
    this.#isMarked = false;
  }

  /** Takes back a note that is no longer true. */
  retract(text: string): void {
    if (this.#texts.includes(text)) this.#texts.splice(this.#texts.indexOf(text), 1);
  }

  take(): string[] {
    if (!this.#isMarked) this.#mark();
    return this.#texts.splice(0);
  }

  #mark(): void {
    this.#isMarked = true;
    try {
      writeFileSync(this.#noNewsFile, "");
    } catch {
      // On a full disk, the host asks after each command.
    }
  }
}
