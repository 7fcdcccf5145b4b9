import type { Command } from "commander";

/** The examples at the end of each command's help. The first entry is for `simhost --help`. */
const EXAMPLES: Record<string, string[]> = {
  simhost: [
    "simhost start --detach",
    "simhost catalog",
    'simhost run --platform web --device "Pixel 8" -- agent-device open https://example.com',
    "simhost status --watch",
  ],
  run: [
    `simhost run --platform web --device "Pixel 8" -- sh -c 'agent-device open https://example.com && agent-device snapshot'`,
  ],
  test: [
    'simhost test e2e/ --platform web --device "Pixel 8" --device "iPhone 16" --reverse 3000 --junit report.xml',
    'simhost test e2e/ --platform ios --device "iPhone 16" --app build/Shop.app --retries 1 --artifacts-dir out',
  ],
  acquire: ['simhost acquire --platform ios --device "iPhone 16" --os 26 --lane checkout --wait 300'],
  web: ["simhost web upload ./photo.png", "simhost web download --out report.pdf", "simhost web --lease LEASE_ID tabs"],
  plan: ['simhost plan --platform android --device "Pixel 8" --os ">=14"'],
  usage: ["simhost usage --since 30d --by shape", "simhost usage --since 2026-01-01 --by day --csv > usage.csv"],
  heavy: ["simhost heavy -- xcodebuild build -scheme App"],
  start: ["simhost start --detach --listen 0.0.0.0:7410"],
  tokens: [
    "simhost tokens create alice",
    "simhost tokens create wallboard --role viewer --expires 90d",
    "simhost tokens list",
  ],
  config: ["simhost config get capacity", "simhost config set capacity.ios.running 3"],
  maintenance: ['simhost maintenance pause --reason "Xcode upgrade"', "simhost maintenance resume"],
  gateway: ["simhost gateway start --detach --listen 0.0.0.0:7420", "simhost gateway tokens create alice"],
  update: ["simhost update --to ./simhost-1.4.0.tgz"],
  doctor: ["simhost doctor --exercise --report simhost-report.json"],
  prepare: ["simhost prepare --platform ios --os 26.0"],
};

export function addExamples(program: Command): void {
  for (const command of [program, ...program.commands]) {
    const lines = EXAMPLES[command.name()];
    if (lines) command.addHelpText("after", `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`);
  }
}
