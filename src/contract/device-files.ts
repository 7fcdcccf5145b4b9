/** The files in the folder of a device's process. That process needs these names before it has loaded any package. */
export const DEVICE_PROCESS_FILES = {
  launch: "launch.json",
  record: "process.json",
  control: "control.sock",
  streams: "streams.sock",
  /** An empty file. While it is there, `pageNews` has no notes, and the host need not ask. */
  noNews: "no-news",
} as const;
