import { createHmac } from "node:crypto";
import { hasReason } from "../contract/errors.ts";
import type { HostEvent } from "../contract/status.ts";
import { isoTime } from "../contract/text.ts";
import { systemClock, withDeadline } from "../system/async/clock.ts";
import { errorCode } from "../system/fs/files.ts";
import { ProxyError, proxyFor, sendThrough } from "../system/net/proxy.ts";

/** The pause after each failed try. After the last, the delivery is given up. */
export const RETRY_AFTER_SECONDS = [1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600];
export const ANSWER_MS = 10_000;
export const MAX_PENDING_PER_RECEIVER = 500;

export type AlertData = { message: string } & Record<string, unknown>;
export type Webhook = { id: string; url: string; body: string };

/** The headers of the Standard Webhooks specification. */
function signedHeaders(secret: string, { id, body }: Webhook): Record<string, string> {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const key = Buffer.from(secret.replace(/^whsec_/, ""), "base64");
  const signature = createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64");
  return {
    "content-type": "application/json",
    "user-agent": "simhost",
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": `v1,${signature}`,
  };
}

/** Slack refuses a body with no `text`. A user's words in it must not become a mention, a disguised link or formatting. */
function forSlack(message: string): object {
  const text = message.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return { text, mrkdwn: false, unfurl_links: false, unfurl_media: false };
}

/** All that may be shown of a receiver, because the rest of its URL may be a secret. */
export function originOf(url: string): string {
  return URL.parse(url)?.origin ?? "an invalid URL";
}

export function tokenAlert({
  type,
  token,
  reason = "",
}: Pick<HostEvent, "type" | "token" | "reason">): [type: string, data: AlertData] {
  const message = type === "token.expired" ? `${token?.userId}'s token ${token?.credentialId} has expired.` : reason;
  return [type, { token, message }];
}

/** `host` is the name of the machine that the alert is about. */
export function alertBody(host: string, type: string, data: AlertData, now: number): string {
  return JSON.stringify({
    type,
    timestamp: isoTime(now),
    data: { host, ...data },
    ...forSlack(`${host}: ${data.message}`),
  });
}

/** Returns what went wrong, in words that never quote the URL. */
export async function postWebhook(
  webhook: Webhook,
  readSecret: () => string,
  signal?: AbortSignal,
): Promise<string | undefined> {
  const deadline = { ms: ANSWER_MS, what: "The receiver's answer", signal };
  try {
    const headers = signedHeaders(readSecret(), webhook);
    const [url, proxy] = [new URL(webhook.url), proxyFor(webhook.url)];
    const answer = await withDeadline(systemClock, deadline, (bounded) =>
      sendThrough(proxy, url, { method: "POST", headers, body: webhook.body, signal: bounded }),
    );
    const status = answer.destroy().statusCode ?? 0;
    if (status >= 200 && status < 300) return undefined;
    return proxy ? `HTTP ${status}, through the ${proxy.name}` : `HTTP ${status}`;
  } catch (error) {
    if (error instanceof ProxyError || hasReason(error, "timeout")) return error.message;
    return errorCode(error) ?? "The connection failed.";
  }
}
