/** Screenshots, recordings and installs, which are sent as the stock client sends them. */
import type { Lease } from "../../src/contract/api.ts";
import { type Api, ApiError } from "../host/api.ts";
import { saveFile } from "../host/use-file.ts";
import type { App } from "./app-file.ts";

type Extras = { flags?: object; meta?: object };
type Made = { artifacts?: { artifactId: string; fileName: string; field?: string }[] };

async function run(api: Api, lease: Lease, [command, ...positionals]: string[], extras: Extras = {}): Promise<Made> {
  const send = async (params: Extras & { command?: string; positionals: string[] }): Promise<Made> => {
    const call = { method: "agent_device.command", params: { ...params, meta: { ...params.meta, leaseId: lease.id } } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, ...call });
    return (await api.post<{ result: { data?: Made } }>("/rpc", body)).result.data ?? {};
  };
  const asked = { command, positionals, ...extras };
  return send(asked).catch(async (error: unknown) => {
    if (!(error instanceof ApiError && error.stockCode === "SESSION_NOT_FOUND")) throw error;
    // This starts a session, and leaves the screen as it is.
    await send({ command: "open", positionals: [] });
    return send(asked);
  });
}

/** Returns the file's name. */
async function saveMade(api: Api, { artifacts = [] }: Made): Promise<string> {
  const [artifact] = artifacts;
  if (!artifact) throw new ApiError("The device made no file.");
  saveFile(await api.blob(`/artifacts/${artifact.artifactId}`, "application/octet-stream"), artifact.fileName);
  return artifact.fileName;
}

export async function saveScreenshot(api: Api, lease: Lease): Promise<string> {
  return saveMade(api, await run(api, lease, ["screenshot"]));
}

/** A recording that a job or another tab has started counts too, so that it can be stopped here. */
export async function startRecording(api: Api, lease: Lease): Promise<void> {
  const flags = lease.shape.platform === "web" ? {} : { recordingScope: "device" };
  await run(api, lease, ["record", "start"], { flags }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.reason === "already_recording")) throw error;
  });
}

export async function saveRecording(api: Api, lease: Lease): Promise<string> {
  return saveMade(api, await run(api, lease, ["record", "stop"]));
}

export async function install(api: Api, lease: Lease, { fileName, type, content }: App): Promise<void> {
  const about = {
    "content-type": "application/octet-stream",
    "x-artifact-type": type,
    "x-artifact-filename": fileName,
  };
  const { uploadId } = await api.post<{ uploadId: string }>("/upload", content, about);
  await run(api, lease, ["install", fileName], { meta: { uploadedArtifactId: uploadId } });
}
