// The engine's agent-browser. A script's variables are filled in only inside the engine, so URLs are judged here too.
const ENGINE_OPTIONS = ["--json", "--session", "--interactive", "--depth", "--selector", "--full"];

function refuse(error) {
  console.log(JSON.stringify({ success: false, error, hint: "The host does not allow this." }));
  process.exit(1);
}

const args = process.argv.slice(2);
// The engine turns an `open` with no URL into one of the blank page.
if (args[0] === "open" && !["--json", "about:blank"].includes(args[1]) && !/^https?:\/\//i.test(args[1])) {
  refuse("A web device opens only http:// and https:// URLs.");
}
// agent-browser takes options anywhere, so a user's text could otherwise point it at another browser.
const option = args.find((word) => /^(--[a-z][a-z-]*(=|$)|-[a-zA-Z]$)/.test(word) && !ENGINE_OPTIONS.includes(word));
if (option) refuse(`The text ${option} would be read as an option. Type it in two parts.`);

// An engine from before this file existed has the address in its environment.
if (process.env.SIMHOST_BROWSER_FILE) {
  const { cdpUrl, staysConnected } = JSON.parse(
    process.getBuiltinModule("node:fs").readFileSync(process.env.SIMHOST_BROWSER_FILE, "utf8"),
  );
  // With no address, agent-browser would start a browser of its own.
  if (!cdpUrl) refuse("This engine has no device yet.");
  if (staysConnected && args[0] === "close") {
    console.log(JSON.stringify({ success: true, data: {} }));
    process.exit(0);
  }
  process.env.AGENT_BROWSER_CDP = cdpUrl;
}

await import(process.env.SIMHOST_AGENT_BROWSER);
