import { SqliteDatabase } from "../../src/system/db/database.ts";

/** Emptied databases, by their migrations. They keep their tables and their prepared statements. */
const unused = new Map();

/** Real SQLite in memory. The checker reads it far more often than it is written, so it remembers what was read. */
export class SimulatedDatabase extends SqliteDatabase {
  #migrations;
  /** By table, and then by question. */
  #answers = new Map();

  static empty(migrations) {
    return unused.get(migrations)?.pop() ?? new SimulatedDatabase(":memory:", migrations);
  }

  constructor(path, migrations) {
    super(path, migrations);
    this.#migrations = migrations;
  }

  /** What `read` returns, which may depend only on that table. */
  remembered(table, question, read) {
    const answers = this.#answers.get(table) ?? this.#answers.set(table, new Map()).get(table);
    if (!answers.has(question)) answers.set(question, read());
    return answers.get(question);
  }

  run(sql, ...parameters) {
    // The migrations run before this class has its fields.
    if (#answers in this)
      for (const [table, answers] of this.#answers)
        if (answers.size > 0 && (sql === "ROLLBACK" || sql.includes(table))) answers.clear();
    super.run(sql, ...parameters);
  }

  /** Hands the database on to a later seed. Nothing may use it afterwards. */
  recycle() {
    for (const { name } of this.all("SELECT name FROM sqlite_schema WHERE type = 'table'"))
      this.run(`DELETE FROM ${name}`);
    unused.set(this.#migrations, [...(unused.get(this.#migrations) ?? []), this]);
  }
}
