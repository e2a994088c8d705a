// Loaded ahead of a program, which is then killed as soon as SQLite has run the statement DIE_AT.
import Sqlite from 'better-sqlite3';

const { prepare } = Sqlite.prototype;

Sqlite.prototype.prepare = function (text) {
  const statement = prepare.call(this, text);
  if (text.trim() === process.env.DIE_AT.trim()) {
    statement.run();
    process.kill(process.pid, 'SIGKILL');
  }
  return statement;
};
