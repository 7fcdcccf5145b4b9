import { writeSync } from "node:fs";
import { pino } from "pino";

type LogLine = (fields: object, message: string) => void;
export type Log = { info: LogLine; warn: LogLine; error: LogLine };

export function createLog(fd: number): Log {
  const write = (line: string): void => {
    try {
      writeSync(fd, line);
    } catch {
      // A full disk loses log lines; it must not stop releases.
    }
  };
  return pino({ base: { pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime }, { write });
}
