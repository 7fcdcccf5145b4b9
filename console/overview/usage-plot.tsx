import type { JSX } from "preact";
import type { Usage } from "../../src/contract/usage.ts";
import { useAnswer } from "../host/use-host.tsx";
import { clock } from "../words.ts";

const EVERY_MS = 5000;
const [USE_HEIGHT, GAP, REFUSAL_HEIGHT] = [100, 3, 30];

/** Leases are drawn above the axis, and refusals below it. */
export function UsagePlot({ limit }: { limit: number }): JSX.Element {
  const { value } = useAnswer<Usage>("/v1/usage", EVERY_MS);
  const buckets = value?.buckets ?? [];
  const peak = Math.max(0, ...buckets.map(({ leases }) => leases));
  const refused = buckets.reduce((sum, { refusals }) => sum + refusals, 0);
  const [mostUse, mostRefusals] = [Math.max(limit, peak, 1), Math.max(3, ...buckets.map(({ refusals }) => refusals))];
  return (
    <section class="panel" aria-labelledby="usage">
      <div class="heading">
        <h2 id="usage">The last 24 hours</h2>
        <p class="legend">
          <span class="use">
            Leases at once: up to {peak} of {limit}
          </span>
          <span class="refused">Refusals: {refused}</span>
        </p>
      </div>
      <svg
        class="plot"
        viewBox={`0 0 ${buckets.length || 1} ${USE_HEIGHT + GAP + REFUSAL_HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`Up to ${peak} leases at once, and ${refused} refusals`}
      >
        <rect class="track" width={buckets.length} height={USE_HEIGHT} />
        {buckets.map(({ at, leases, refusals }, index) => (
          <g key={at}>
            <title>{`${clock(at)}: ${leases} leases, ${refusals} refusals`}</title>
            <rect
              class="use"
              x={index + 0.12}
              width={0.76}
              y={USE_HEIGHT * (1 - leases / mostUse)}
              height={(USE_HEIGHT * leases) / mostUse}
            />
            <rect
              class="refused"
              x={index + 0.12}
              width={0.76}
              y={USE_HEIGHT + GAP}
              height={(REFUSAL_HEIGHT * refusals) / mostRefusals}
            />
          </g>
        ))}
      </svg>
      <p class="axis quiet" aria-hidden="true">
        {["24 h ago", "18 h", "12 h", "6 h", "now"].map((label) => (
          <span key={label}>{label}</span>
        ))}
      </p>
      <a class="more" href="/usage">
        Usage: who held what, and who waited
      </a>
    </section>
  );
}
