import { runService } from "../home/service.ts";
import { serveGateway } from "./serve.ts";

await runService("gateway", serveGateway);
