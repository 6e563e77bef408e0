import duckdb

import faultfs


class DuckDB(faultfs.KeyValueMachine):
    def open(self):
        db = duckdb.connect(str(self.root / "db"), config={"threads": 1})
        return db.execute("CREATE TABLE IF NOT EXISTS map (key BLOB PRIMARY KEY, value BLOB)")

    def put(self, db, key, value):
        db.execute("INSERT OR REPLACE INTO map VALUES (?, ?)", [key, value])

    def delete(self, db, key):
        db.execute("DELETE FROM map WHERE key = ?", [key])

    def items(self, db):
        return db.execute("SELECT key, value FROM map").fetchall()

    def close(self, db):
        db.close()
