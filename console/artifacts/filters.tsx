import type { JSX } from "preact";
import { kindName } from "../../src/contract/artifact-kinds.ts";
import type { ArtifactChoices } from "../../src/contract/artifacts.ts";
import { isoTime, parseDuration } from "../../src/contract/text.ts";
import { hostNow } from "../host/clock.ts";

const BETWEEN = "between";
const PERIODS: Option[] = [
  ["10m", "Last 10 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  [BETWEEN, "Between…"],
];

/** An empty field filters nothing. All but `period` are parameters of the API. */
export const NO_FILTER = { userId: "", leaseId: "", type: "", period: "", since: "", until: "" };
export type Filter = typeof NO_FILTER;

export function queryOf({ period: _period, ...query }: Filter): Record<string, string> {
  return query;
}

type Option = [value: string, text: string];
type ChoiceProps = { name: string; any: string; value: string; options: Option[]; onChange: (value: string) => void };

function Choice({ name, any, value, options, onChange }: ChoiceProps): JSX.Element {
  // What is chosen stays on offer after its last artifact has gone.
  const gone: Option[] = value && !options.some(([one]) => one === value) ? [[value, value]] : [];
  return (
    <label>
      <span>{name}</span>
      <select aria-label={name} value={value} onChange={(event): void => onChange(event.currentTarget.value)}>
        <option value="">{any}</option>
        {[...gone, ...options].map(([one, text]) => (
          <option key={one} value={one}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

/** The field is to the minute, so `addMs` lets an end take in all of its minute. */
function Moment({
  name,
  addMs = 0,
  onChange,
}: {
  name: string;
  addMs?: number;
  onChange: (time: string) => void;
}): JSX.Element {
  const change = ({ value, validity }: HTMLInputElement): void =>
    onChange(value && validity.valid ? isoTime(Date.parse(value) + addMs) : "");
  return (
    <label class="moment">
      <span>{name}</span>
      <input type="datetime-local" max="9998-12-31T23:59" onChange={(event): void => change(event.currentTarget)} />
    </label>
  );
}

type Props = { filter: Filter; choices: ArtifactChoices; onChange: (filter: Filter) => void };

export function Filters({ filter, choices: { users, leases, types }, onChange }: Props): JSX.Element {
  const set =
    (field: keyof Filter) =>
    (value: string): void =>
      onChange({ ...filter, [field]: value });
  const setPeriod = (period: string): void => {
    const ms = parseDuration(period);
    onChange({ ...filter, period, since: ms ? isoTime(hostNow() - ms) : "", until: "" });
  };
  const leaseOptions = leases.map(
    ({ id, shape, label }): Option => [id, [shape?.deviceType, label, id].filter(Boolean).join(" · ")],
  );
  return (
    <search class="filters" aria-label="Filter the artifacts" tabIndex={-1}>
      <Choice
        name="User"
        any="Anyone"
        value={filter.userId}
        options={users.map((id) => [id, id])}
        onChange={set("userId")}
      />
      <Choice name="Lease" any="Any lease" value={filter.leaseId} options={leaseOptions} onChange={set("leaseId")} />
      <Choice
        name="Kind"
        any="Any kind"
        value={filter.type}
        options={types.map((type) => [type, kindName(type)])}
        onChange={set("type")}
      />
      <Choice name="Time" any="Any time" value={filter.period} options={PERIODS} onChange={setPeriod} />
      {filter.period === BETWEEN && (
        <>
          <Moment name="From" onChange={set("since")} />
          <Moment name="Until" addMs={59_999} onChange={set("until")} />
        </>
      )}
      {Object.values(filter).some(Boolean) && (
        <button type="button" onClick={(): void => onChange(NO_FILTER)}>
          Clear filters
        </button>
      )}
    </search>
  );
}
