import { existsSync } from "node:fs";
import type { Home } from "../home/paths.ts";
import type { Member } from "../link/member.ts";
import { Part } from "../system/part.ts";

type Uses = { home: Home; loadMember: () => Promise<Member> };

/** Loads the link's code when the host joins a fleet, and never on a host that is in none. */
export class FleetMembership extends Part<Uses> {
  #member: Promise<Member> | undefined;

  member(): Promise<Member> {
    this.#member ??= this.uses.loadMember().then((member) => {
      member.start();
      return member;
    });
    return this.#member;
  }

  async ifJoined(): Promise<Member | undefined> {
    return this.#member ?? (existsSync(this.uses.home.membership) ? this.member() : undefined);
  }

  async makeWay(): Promise<void> {
    await (await this.#member)?.makeWay();
  }
}
