import { readFileSync } from "node:fs";
import type { Command } from "commander";
import { SimhostError } from "../../../contract/errors.ts";
import type { DeliveryView } from "../../../contract/operations.ts";
import { isoTime } from "../../../contract/text.ts";
import type { Issuer } from "../../../contract/token-terms.ts";
import { readGatewayConfig } from "../../../home/gateway-home.ts";
import { readHostConfig } from "../../../home/settings.ts";
import { poll } from "../../../system/async/clock.ts";
import { addCommand, type Context } from "../../context.ts";
import { EXIT, table } from "../../output/output.ts";

const TEST_WAIT_MS = 15_000;

function show({ out }: Context, deliveries: DeliveryView[]): void {
  const rows = deliveries.map(({ createdAt, type, receiver, state, tries, problem = "" }) => [
    isoTime(createdAt),
    type,
    receiver,
    state,
    String(tries),
    problem,
  ]);
  out.result(
    { deliveries },
    table(["TIME", "TYPE", "RECEIVER", "STATE", "TRIES", "PROBLEM"], rows, "No alert has been sent."),
  );
}

/** A host's supervisor and a gateway answer the same calls. */
async function senderOf(
  issuer: Issuer,
  context: Context,
): Promise<{ deliveries: () => Promise<DeliveryView[]>; test: () => Promise<unknown> }> {
  const sender: {
    call(method: "deliveries", input: object): Promise<DeliveryView[]>;
    call(method: "testWebhooks", input: object): Promise<unknown>;
  } = issuer === "host" ? await context.supervisor() : await context.gateway();
  return { deliveries: () => sender.call("deliveries", {}), test: () => sender.call("testWebhooks", {}) };
}

async function list(issuer: Issuer, context: Context): Promise<undefined> {
  show(context, await (await senderOf(issuer, context)).deliveries());
}

async function secret(issuer: Issuer, context: Context): Promise<undefined> {
  const value =
    issuer === "host"
      ? readFileSync(context.installedHome().webhookSecret, "utf8").trim()
      : (await (await context.gateway()).call("webhookSecret", {})).secret;
  context.out.result({ secret: value }, value);
}

async function sendTest(issuer: Issuer, context: Context): Promise<number> {
  const sender = await senderOf(issuer, context);
  const [config, set] =
    issuer === "host"
      ? [readHostConfig(context.home), "simhost config set"]
      : [readGatewayConfig(context.gatewayHome), "simhost gateway config set"];
  if (config.webhooks.urls.length === 0) {
    throw new SimhostError(
      "not_found",
      `The ${issuer} has no webhook URL to send a test to.`,
      `Run \`${set} webhooks.urls '["https://..."]'\`.`,
    );
  }
  const since = Date.now();
  await sender.test();
  const ours = async (): Promise<DeliveryView[]> =>
    (await sender.deliveries()).filter(({ type, createdAt }) => type === "test" && createdAt >= since);
  await poll(
    AbortSignal.timeout(TEST_WAIT_MS),
    100,
    async () => (await ours()).every(({ tries }) => tries > 0) || undefined,
  ).catch(() => undefined);
  const deliveries = await ours();
  if (deliveries.length === 0) {
    const hint = `If you edited config.json by hand, set webhooks.urls with \`${set}\`, or restart the ${issuer}.`;
    throw new SimhostError(
      "not_found",
      `No test was sent, because the running ${issuer} knows of no webhook URL.`,
      hint,
    );
  }
  show(context, deliveries);
  return deliveries.every(({ state }) => state === "delivered") ? EXIT.done : EXIT.refused;
}

export function addWebhookCommands(parent: Command, issuer: Issuer = "host"): void {
  const webhooks = parent
    .command("webhooks")
    .description(`list and test the alerts that the ${issuer} sends when something fails`);
  addCommand(webhooks, "list", list.bind(null, issuer), { isDefault: true }).description(
    "list recent alerts and whether they arrived",
  );
  addCommand(webhooks, "secret", secret.bind(null, issuer)).description(
    "print the secret for checking an alert's signature",
  );
  addCommand(webhooks, "test", sendTest.bind(null, issuer)).description(
    "send a test alert to each URL in webhooks.urls",
  );
}
