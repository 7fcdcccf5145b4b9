import type { Command } from "commander";
import { fetchVerifiedChain } from "../../../client/handshake.ts";
import { connectionOf, type Login, pageUrlOf } from "../../../client/logins.ts";
import { RemoteHost } from "../../../client/remote-host.ts";
import { SIGN_IN_LIMITS, withCode } from "../../../contract/console.ts";
import { messageOf } from "../../../contract/errors.ts";
import { formatDuration } from "../../../contract/text.ts";
import { readHostConfig } from "../../../home/settings.ts";
import { addCommand, type Context } from "../../context.ts";
import { openInBrowser } from "../../output/browser.ts";
import { lines } from "../../output/output.ts";

type Options = { open: boolean; showLink?: boolean; showToken?: boolean };

async function fingerprintAt(login: Login): Promise<string> {
  return (await fetchVerifiedChain(connectionOf(login))).chain[0].fingerprint256;
}

/** The owner's own connection is direct, but their browser meets the reverse proxy's certificate, if there is a proxy. */
async function fingerprintForBrowser(context: Context, login: Login): Promise<string | undefined> {
  const config = login.isOwnHost ? readHostConfig(context.home) : undefined;
  if (!config?.publicUrl || config.trustedProxies.length === 0) return fingerprintAt(login);
  const proxy = { url: config.publicUrl, token: login.token, caFile: config.tls.proxyCaFile ?? undefined };
  // The browser may be on another machine, which can reach the proxy.
  return fingerprintAt(proxy).catch(
    (error: unknown) => void context.out.note(`The reverse proxy's certificate was not checked. ${messageOf(error)}`),
  );
}

async function openConsole(context: Context, leaseId: string | undefined, options: Options): Promise<undefined> {
  const login = await context.httpsLogin();
  const { token, caFile } = login;
  const host = new RemoteHost(connectionOf(login));
  const fingerprint = await fingerprintForBrowser(context, login);
  const lease = leaseId === undefined ? undefined : await host.lease(leaseId.trim());
  const url = pageUrlOf(login, lease?.id);
  // What does not go to a terminal may be going into a log.
  const { isTTY } = process.stdout;
  const signInUrl = isTTY || options.showLink ? withCode(url, await host.signInCode()) : undefined;
  const readable = lines([
    lease ? `The device page of ${lease.id} is at ${url}` : `The console is at ${url}`,
    signInUrl
      ? `This link signs you in, once, within ${formatDuration(SIGN_IN_LIMITS.codeMs)}. Do not share it:\n  ${signInUrl}`
      : "To be signed in, run this command in a terminal, or add --show-link.",
    caFile &&
      fingerprint &&
      `If your browser warns about the certificate, view the certificate, and go on only if its SHA-256 fingerprint is:\n  ${fingerprint}`,
    options.showToken && `Your token: ${token}`,
  ]);
  context.out.result({ url, signInUrl, caFile, fingerprint, token: options.showToken ? token : undefined }, readable);
  if (signInUrl && options.open && isTTY) openInBrowser(signInUrl, context.home.signInPage);
}

export function addConsoleCommand(program: Command): void {
  addCommand(program, "console", openConsole)
    .description("open the host's web console, or one lease's device, in your browser")
    .argument("[lease-id]", "the lease whose device you want to see and touch")
    .option("--no-open", "print the address without opening a browser")
    .option("--show-link", "print the one-use sign-in link, even if the output is not a terminal")
    .option("--show-token", "also print your token, to sign in by hand");
}
