import type { JSX } from "preact";
import type { Status } from "../../src/contract/status.ts";
import { Artifacts } from "../artifacts/artifacts.tsx";
import { useHost } from "../host/use-host.tsx";
import { Activity, Waiting } from "./activity.tsx";
import { Capacity } from "./capacity.tsx";
import { Devices } from "./devices.tsx";
import { UsagePlot } from "./usage-plot.tsx";

function ToHosts({
  counts: { online, draining, unreachable },
}: {
  counts: NonNullable<Status["hostCounts"]>;
}): JSX.Element {
  const each = [
    `${online} online`,
    draining > 0 && `${draining} draining`,
    unreachable > 0 && `${unreachable} cut off`,
  ];
  return (
    <p>
      <a class="to-hosts" href="/hosts">
        Hosts
      </a>{" "}
      <span class="quiet">{each.filter(Boolean).join(" · ")}</span>
    </p>
  );
}

export function Dashboard(): JSX.Element | null {
  const { status, events } = useHost();
  if (!status) return null;
  return (
    <>
      {status.hostCounts && <ToHosts counts={status.hostCounts} />}
      <Capacity status={status} />
      <Devices status={status} />
      <div class="columns">
        <div class="stack">
          <UsagePlot limit={status.capacity.running.limit} />
          <Waiting events={events} />
        </div>
        <Activity events={events} />
      </div>
      <Artifacts />
    </>
  );
}
