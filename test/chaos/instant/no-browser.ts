/** Stands in for the three modules that need a browser. */

export function startChromium() {
  return {};
}

/** The streams are real up to the browser, which only sends back what it is sent. */
export function startWebDevice() {
  const cdp = ({ accept }) => {
    const connection = accept();
    connection.pipe(connection);
  };
  return {
    services: { cdp },
    live: {},
    handlers: { pageNews: () => ({ notes: [] }) },
    facts: { browserPid: process.pid, port: 0, path: "" },
  };
}

/** An update's trial takes a screenshot, on a host of its own that no fault strikes. */
export async function driveWebDevice() {}
