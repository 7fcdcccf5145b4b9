/** What each kind of run is made of. A deck says how many cards each fault has, so that even a short run deals them all. */

const SERVICE_FAULTS = {
  "kill supervisor": 4,
  "kill frontend": 3,
  "kill daemon": 4,
  "kill allocator": 4,
  "kill device": 2,
  "stop supervisor": 2,
  "stop frontend": 4,
  "stop daemon": 4,
  "stop allocator": 4,
  "stop device": 2,
};
/** With instant devices a restart is most of a run's cost, so about one fault in five is a kill. */
const MORE_FREEZES = { "stop supervisor": 3, "stop frontend": 7, "stop daemon": 8, "stop allocator": 8 };

/** An update costs as much as twenty kills, so a deck has one of it and two of every other card. */
function deckOf(own) {
  const cards = Object.entries({ ...SERVICE_FAULTS, "run maintenance": 1, ...own });
  return { ...Object.fromEntries(cards.map(([kind, copies]) => [kind, 2 * copies])), "change release": 1 };
}

/** `gapMs` lies between two faults, `lastsMs` is the length of one that lasts, and users think for `thinkMs`. */
const QUICK_PACE = { gapMs: [20, 120], lastsMs: [30, 500], thinkMs: [0, 200], hangChance: 0.02, hangSeconds: 4 };

const INSTANT = {
  isInstant: true,
  hosts: 1,
  limits: { web: 6 },
  platforms: { web: 1 },
  lanes: { alice: ["a1", "a2", "a3"], bob: ["b1", "b2"], carol: ["c1"] },
  seats: [],
  pace: QUICK_PACE,
};

export const MODES = {
  real: {
    ...INSTANT,
    isInstant: false,
    limits: { web: 3, android: 1, ios: 1 },
    platforms: { web: 4, android: 2, ios: 2 },
    seats: ["left", "right"],
    pace: { gapMs: [50, 900], lastsMs: [200, 2000], thinkMs: [0, 200], hangChance: 0.1, hangSeconds: 6 },
    deck: deckOf({
      "kill engine": 4,
      "kill helper": 2,
      "kill adb": 1,
      "kill seat": 2,
      "stop engine": 2,
      "lose reply": 14,
      "cut users": 2,
      "fill disk": 3,
    }),
  },
  instant: {
    ...INSTANT,
    deck: deckOf({ ...MORE_FREEZES, "lose reply": 30, "cut users": 4, "fill disk": 8 }),
  },
  fleet: {
    ...INSTANT,
    hosts: 3,
    replicas: 2,
    limits: { web: 3 },
    lanes: { alice: ["a1", "a2", "a3"], bob: ["b1", "b2", "b3"], carol: ["c1", "c2"] },
    deck: deckOf({
      ...MORE_FREEZES,
      "kill replica": 4,
      "stop replica": 10,
      "kill postgres": 2,
      "stop postgres": 6,
      "cut link": 8,
      "stall link": 14,
      "drain host": 3,
      "lose reply": 30,
      "cut users": 3,
      "fill disk": 5,
    }),
  },
};
