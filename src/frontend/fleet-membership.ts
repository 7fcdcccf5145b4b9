import { existsSync } from "node:fs";
import type { Member } from "../link/member.ts";
import { Part } from "../system/part.ts";

/** Loads the link's code when the host joins a fleet, and never on a host that is in none. */
export class FleetMembership extends Part<ConstructorParameters<typeof Member>[0]> {
  #member: Promise<Member> | undefined;

  member(): Promise<Member> {
    this.#member ??= import("../link/member.ts").then(({ Member }) => {
      const member = new Member(this.uses);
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
