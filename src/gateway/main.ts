import { runService } from "../home/service.ts";
import { collectSpentBuffers } from "../system/net/spent-buffers.ts";
import { serveGateway } from "./serve.ts";

collectSpentBuffers();
await runService("gateway", serveGateway);
