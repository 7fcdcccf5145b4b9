import { expect, test } from "vitest";
import { alertBody, postWebhook } from "../../src/monitoring/webhooks.ts";
import { newWebhookSecret } from "../../src/system/ids.ts";
import { startReceiver } from "../support/receiver.ts";

test("an alert has a text for Slack, in which a user's words mention nobody and link nowhere", async () => {
  const receiver = await startReceiver();
  const message = "<!channel> & <https://a.invalid|*b*>";
  const body = alertBody("mini-1", "test", { message }, Date.now());
  expect(await postWebhook({ id: "msg-1", url: receiver.url, body }, newWebhookSecret)).toBeUndefined();
  const text = "mini-1: &lt;!channel&gt; &amp; &lt;https://a.invalid|*b*&gt;";
  expect(receiver.received).toMatchObject([{ text, mrkdwn: false, data: { message } }]);
});
