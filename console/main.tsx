import { type JSX, render } from "preact";
import { DEVICE_PAGE_ROUTE } from "../src/contract/console.ts";
import { DevicePage } from "./device/device-page.tsx";
import { HostsPage } from "./fleet/hosts-page.tsx";
import { Dashboard } from "./overview/dashboard.tsx";
import { Shell } from "./parts/shell.tsx";
import { SignIn } from "./sign-in/sign-in.tsx";
import { useSession } from "./sign-in/use-session.ts";
import { UsagePage } from "./usage/usage-page.tsx";

/** Pages link to each other as any pages do, so the address is read once. */
const leaseId = new RegExp(`^${DEVICE_PAGE_ROUTE.replace(":id", "([\\w-]+)")}`).exec(location.pathname)?.[1];
const Page = { "/usage": UsagePage, "/hosts": HostsPage }[location.pathname] ?? Dashboard;

function App(): JSX.Element | null {
  const { user, isSigningIn, notice, signIn, signOut } = useSession();
  if (isSigningIn) return null;
  if (!user) return <SignIn leaseId={leaseId} notice={notice} onSignedIn={signIn} />;
  return (
    <Shell key={user.userId} {...user} onSignOut={signOut}>
      {leaseId ? <DevicePage leaseId={leaseId} /> : <Page />}
    </Shell>
  );
}

render(<App />, document.body);
