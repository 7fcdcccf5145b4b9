import { expect, test } from "vitest";
import { noRoom } from "../../src/gateway/placement/choice/no-room.ts";
import { Survey } from "../../src/gateway/placement/choice/survey.ts";

const PHONE = { platform: "ios", deviceType: "iPhone 16" };
const OFF = { running: { used: 0, limit: 0 }, managed: { used: 0, limit: 0 }, free: 0 };

function host(name, { os = ["26.0"], slots = 2, held = 0, devices = [], ...rest } = {}) {
  const running = { used: held, limit: slots };
  const ios = { running, managed: running, free: slots - held };
  const shape = { ...PHONE, osVersion: os[0] };
  const leases = Array.from({ length: held }, (_, index) => ({
    ...{ id: `${name}-${index}`, lane: `${name}-${index}`, ownerUserId: "bob", host: name, shape },
    createdAt: "2030-01-01T00:00:00Z",
  }));
  const models = [{ id: "phone", name: "iPhone 16", runtimeIds: os }];
  return {
    ...{ id: name, name, link: {}, isDraining: false },
    catalog: [{ platform: "ios", available: true, models, runtimes: os.map((id) => ({ id, osVersion: id })) }],
    status: {
      capacity: { running, free: ios.free, platforms: { ios, android: OFF, web: OFF } },
      ...{ leases, external: [], devices: devices.map((state) => ({ state, shape })) },
    },
    ...rest,
  };
}

function surveyOf(...hosts) {
  const survey = new Survey({
    fleet: { all: () => hosts, onChange() {} },
    clock: { monotonic: () => 0 },
    random: Math.random,
  });
  survey.start();
  const fit = (shape = {}, count = 1) => survey.fit({ shapes: Array(count).fill({ ...PHONE, ...shape }) });
  const choose = (shape) =>
    survey.choose(fit(shape).hosts, fit(shape).shapes, survey.paper(), { laneKey: "own" })?.name;
  return { survey, fit, choose };
}

test("a warm device comes first, then a host that has booted the shape, then the most room", () => {
  const [warm, booted] = [
    host("warm", { slots: 1, devices: ["warm"] }),
    host("booted", { held: 1, devices: ["leased"] }),
  ];
  const [small, large] = [host("small"), host("large", { slots: 9 })];
  const { survey, choose } = surveyOf(small, large, booted, warm);
  const order = [warm, booted, large].map((expected) => {
    const chosen = choose();
    survey.sending({ host: expected, lanes: [expected.name], shapes: [{ ...PHONE, osVersion: "26.0" }] });
    return chosen;
  });
  expect(order).toEqual(["warm", "booted", "large"]);
});

test("a request that the best hosts have refused goes where there is most room", () => {
  const { survey, fit } = surveyOf(host("warm", { devices: ["warm"] }), host("large", { slots: 9 }));
  const own = { laneKey: "own", isRoomFirst: true };
  expect(survey.choose(fit().hosts, fit().shapes, survey.paper(), own).name).toBe("large");
});

test("a host that is drained, or whose limit falls, stops fitting as soon as that is heard", () => {
  const hosts = [host("old", { os: ["18.0"] }), host("new")];
  let tell = null;
  const fleet = { all: () => hosts, onChange: (listener) => (tell = listener) };
  const survey = new Survey({ fleet, clock: { monotonic: () => 0 }, random: Math.random });
  survey.start();
  const fitsAfter = (change) => {
    tell(Object.assign(hosts[1], change));
    return survey.fit({ shapes: [PHONE] }).hosts.map(({ name }) => name);
  };
  const changes = [{}, { isDraining: true }, { isDraining: false }, { status: host("new", { slots: 0 }).status }];
  expect(changes.flatMap(fitsAfter)).toEqual(["new", "old", "new", "old"]);
});

test("an open OS is the fleet's newest, whichever host is free, unless that host takes no work", () => {
  const old = host("old", { os: ["18.6", "18.0"] });
  const { choose, fit } = surveyOf(old, host("new", { held: 2 }));
  expect([choose(), choose({ osVersion: "18" })]).toEqual([undefined, "old"]);
  expect(fit().shapes).toEqual([{ ...PHONE, osVersion: "26.0" }]);
  expect(fit({ osVersion: "17" }).refusal.alternatives.map(({ osVersion }) => osVersion)).toEqual([
    "26.0",
    "18.6",
    "18.0",
  ]);
  expect(fit({ deviceType: "iPhone 61" }).refusal.reason).toBe("device_unavailable");
  expect(fit({}, 3).isTooLarge).toBe(true);
  for (const away of [{ isDraining: true }, { link: undefined }])
    expect(surveyOf(old, host("new", away)).choose()).toBe("old");
});

test("a full fleet names a bounded number of holders, from as many hosts as it can, and says so", () => {
  const hosts = Array.from({ length: 1000 }, (_, index) => host(`mini-${index}`, { held: 2 }));
  const { blockers } = noRoom(surveyOf(...hosts).fit(), new Map(), 0, 0);
  expect([blockers.leases.length, new Set(blockers.leases.map((lease) => lease.host)).size, blockers.isCut]).toEqual([
    32,
    32,
    true,
  ]);
});
